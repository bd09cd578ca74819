cli_sources += files(
  'door.c',
  'events.c',
  'other_jobs.c',
  'rounds.c',
  'silence.c',
  'telling.c',
)
