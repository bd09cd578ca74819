lib_sources += files(
  'address.c',
  'interfaces.c',
  'resolve.c',
  'route.c',
  'socket.c',
)
