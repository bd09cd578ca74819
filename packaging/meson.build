# To meson-python, datadir is the root of the environment.
share = is_wheel ? get_option('datadir') / 'share' : get_option('datadir')

# The manual page and completion come from the command itself, so that they cannot drift from it.
if meson.can_run_host_binaries()
  custom_target(
    'manual',
    command: [rankwire, '--print-manual'],
    output: 'rankwire.1',
    capture: true,
    install: true,
    install_dir: share / 'man/man1',
  )
  foreach shell, place : {
    'bash': ['rankwire.bash', 'bash-completion/completions'],
    'zsh': ['_rankwire', 'zsh/site-functions'],
  }
    custom_target(
      shell + '-completion',
      command: [rankwire, '--print-completion', shell],
      output: place[0],
      capture: true,
      install: true,
      install_dir: share / place[1],
    )
  endforeach
endif

# The versions of the libraries that we link, by name. A release has them inside its binaries.
libraries = {}
foreach dependency : lib_dependencies + cli_dependencies
  if dependency.type_name() == 'pkgconfig'
    libraries += {dependency.name(): dependency.version()}
  endif
endforeach
is_static = meson.get_external_property('static_libraries', false)

if is_wheel or is_static
  subdir('licences')
endif
if is_wheel
  subdir('wheel')
endif
