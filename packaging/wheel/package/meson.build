package = python.get_install_dir() / 'rankwire'
look_beside = [patchelf, '--force-rpath', '--set-rpath', '$ORIGIN']

custom_target(
  'wheel-package',
  input: [librankwire, probe],
  output: ['librankwire.so.0', 'rankwire-probe', carried],
  command: [carry, '$ORIGIN', '@OUTPUT@'],
  install: true,
  install_dir: package,
)
custom_target(
  'wheel-package-no-gil',
  input: no_gil,
  output: '@PLAINNAME@',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: package,
)
custom_target(
  'wheel-package-watcher',
  input: command[0],
  output: 'rankwire-watcher',
  command: is_static ? ['cp', '@INPUT@', '@OUTPUT@'] : [look_beside, '--output', '@OUTPUT@', '@INPUT@'],
  install: true,
  install_dir: package,
)
install_subdir(
  '../../../python/rankwire',
  install_dir: python.get_install_dir(),
  exclude_directories: ['__pycache__', '_watch/__pycache__', 'lightning/__pycache__'],
)
