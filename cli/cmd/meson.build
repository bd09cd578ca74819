cli_sources += files(
  'doctor.c',
  'exec.c',
  'plan.c',
  'run.c',
  'selftest.c',
  'serve.c',
  'status.c',
  'topo.c',
  'whoami.c',
)
