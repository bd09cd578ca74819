cli_sources += files(
  'door.c',
  'events.c',
  'rounds.c',
  'telling.c',
)
