lib_dependencies += dependency('libmnl')
lib_sources += files(
  'choose.c',
  'endpoint.c',
  'explain.c',
  'gauge.c',
  'interfaces.c',
  'judge/hearing.c',
  'judge/stages.c',
  'messages.c',
  'prober.c',
  'route.c',
  'survey.c',
  'warnings.c',
  'witness.c',
)
