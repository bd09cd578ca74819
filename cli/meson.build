cli_sources = files(
  'completion.c',
  'exec.c',
  'options.c',
  'placement.c',
  'run.c',
  'say.c',
  'standard_streams.c',
)
subdir('doctor')
subdir('hosts')
subdir('job')
subdir('job/coordinator')
subdir('job/member')
subdir('report')
subdir('status')

# A library of its own, so that unit tests can link the command's parts.
cli_dependencies = [inside_dep, dependency('jansson')]
cli_dep = declare_dependency(
  link_with: static_library('rankwire-cli', cli_sources, dependencies: cli_dependencies),
  include_directories: include_directories('.'),
  dependencies: cli_dependencies,
)
cli_main = files('main.c')
