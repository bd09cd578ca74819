cmocka = dependency('cmocka', required: false)

unit_tests = [
  'base',
  'binding',
  'choose',
  'doctor',
  'job',
  'launchers',
  'place',
  'readers',
  'status',
]

helpers = {'choose': ['world.c']}

foreach name : cmocka.found() ? unit_tests : []
  sources = ['test_' + name + '.c'] + helpers.get(name, [])
  program = executable('test_' + name, sources, dependencies: [cli_dep, cmocka])
  test(name, program, timeout: 120)
endforeach
