cli_sources = []
subdir('common')
subdir('system')
subdir('progress')
subdir('engine')
subdir('job')
subdir('rendezvous')
subdir('health')
subdir('logs')
subdir('workers')
subdir('hang')
subdir('status')
subdir('inspect')
subdir('monitor')
subdir('agent')
subdir('attach')
subdir('ssh')
subdir('report')
subdir('doctor')
subdir('selftest')
subdir('cmd')

# The command carries these modules as strings, so that it works wherever it is copied. A macro is
# the text of one, or with _MODULES a list of struct embedded_file. Each row has the folder, and
# then the modules in each package there.
embedded = {
  'ALL_REDUCE': ['doctor/collective', {'': ['all_reduce']}],
  'ASK_PYTHON': ['doctor/checks', {'': ['ask_python']}],
  'HOOK_MODULES': ['workers', {'': ['sitecustomize']}],
  'JAX_MODULES': ['workers', {'': ['join_jax']}],
  'PRELOAD_MODULES': ['workers', {
    '_rankwire_preload': [
      '__init__', 'channel', 'hazards', 'native', 'rank', 'script', 'seeds', 'variables',
    ],
  }],
  'SELFTEST_MODULES': ['selftest', {
    '': ['selftest'],
    '_rankwire_selftest': [
      '__init__', 'checks', 'collectives', 'devices', 'hang', 'identity', 'jobs', 'main', 'masks',
      'runner', 'runtime', 'survey', 'topology', 'torchrun', 'wiring', 'worker',
    ],
  }],
  'WATCH_MODULES': ['../python/rankwire', {
    '_watch': ['__init__', 'frames', 'native', 'p2p', 'progress', 'recorder'],
  }],
}
macros = {}
foreach macro, row : embedded
  items = []
  foreach package, names : row[1]
    foreach name : names
      path = package / name + '.py'
      text = import('fs').read(row[0] / path)
      text = '"' + text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"'
      items += macro.endswith('_MODULES') ? '{"' + path + '", ' + text + '}' : text
    endforeach
  endforeach
  macros += {macro: ', '.join(items)}
endforeach
configure_file(output: 'python_modules.h', configuration: macros)

# A library of its own, so that unit tests can link the command's parts.
cli_dependencies = [internal_dep, dependency('jansson')]
cli_dep = declare_dependency(
  link_with: static_library('rankwire-cli', cli_sources, dependencies: cli_dependencies),
  include_directories: include_directories('.'),
  dependencies: cli_dependencies,
)
cli_main = files('main.c')
