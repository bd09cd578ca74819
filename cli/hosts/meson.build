cli_sources += files(
  'backlog.c',
  'deputy.c',
  'dispatch.c',
  'list.c',
  'orders.c',
  'remote.c',
  'slurm.c',
  'spread.c',
  'supervise.c',
)
