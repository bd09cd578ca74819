cli_sources += files(
  'loop.c',
  'orders.c',
  'patience.c',
  'state.c',
)
