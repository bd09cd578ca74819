cli_sources += files(
  'deputy.c',
  'dispatch.c',
  'list.c',
  'orders.c',
  'remote.c',
  'slurm.c',
  'spread.c',
)
