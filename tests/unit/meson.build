cmocka = dependency('cmocka', required: false)

torch_job = files('torch_job.c', 'torch_answers.c')

# Each test_NAME.c, and the files that it needs besides.
unit_tests = {
  'base': [],
  'binding': [],
  'choose': ['world.c', 'world_proof.c'],
  'collective': [],
  'doctor': [],
  'gid': [],
  'fabric': ['fabric_world.c'],
  'fabric_random': ['fabric_world.c'],
  'health': [],
  'hang': torch_job + ['torch_program.c'],
  'hang_record': [],
  'hang_simulated': torch_job,
  'islands': [],
  'job': [],
  'join_leader': [],
  'launchers': [],
  'leader': [],
  'place': [],
  'progress': [],
  'proof_leader': ['world.c', 'world_proof.c'],
  'readers': [],
  'relay': [],
  'rendezvous': ['cluster.c'],
  'screen': [],
  'sift': [],
  'spawn': [],
  'status': [],
  'switches': [],
}

foreach name, more : cmocka.found() ? unit_tests : {}
  sources = ['test_' + name + '.c'] + more
  program = executable('test_' + name, sources, dependencies: [cli_dep, cmocka])
  test(name, program, timeout: 120)
endforeach
