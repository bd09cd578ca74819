lib_sources += files(
  'buffer.c',
  'clock.c',
  'common.c',
  'environment.c',
  'error.c',
  'file.c',
  'install.c',
  'json.c',
  'random.c',
  'ranges.c',
  'spawn.c',
  'spelling.c',
  'string_list.c',
  'text.c',
  'thread.c',
)
lib_sources += vcs_tag(
  command: ['sh', meson.project_source_root() / 'packaging/name-commit'],
  input: 'commit.h.in',
  output: 'commit.h',
  fallback: '',
)
lib_dependencies += [
  cc.find_library('dl', required: false),
  declare_dependency(
    compile_args: '-DRANKWIRE_LIBEXEC="@0@"'.format(get_option('prefix') / get_option('libexecdir')),
  ),
]
