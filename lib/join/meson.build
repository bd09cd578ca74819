lib_sources += files(
  'approach.c',
  'arrival.c',
  'board.c',
  'chair.c',
  'hydra.c',
  'join.c',
  'outcome.c',
  'pmix_job.c',
  'protocol.c',
  'roll.c',
  'venue.c',
)
probe_sources += files('probe/board.c', 'probe/pmi.c', 'probe/pmix.c', 'probe/store.c')
