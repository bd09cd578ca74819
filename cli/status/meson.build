cli_sources += files(
  'census.c',
  'command.c',
  'observer.c',
  'socket.c',
  'stacks.c',
  'stall.c',
  'vitals.c',
)
