lib_sources += files(
  'bind.c',
  'choose.c',
  'cores.c',
  'host.c',
  'match.c',
  'nics.c',
  'plan.c',
  'rank.c',
  'request.c',
  'self.c',
  'value.c',
  'variables.c',
)
