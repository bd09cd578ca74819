licences = {
  'expat': 'MIT',
  'jansson': 'MIT',
  'libsodium': 'ISC; parts BSD-2-Clause',
  'libuv': 'MIT; parts BSD-2-Clause and ISC',
}
folder = share / 'doc/rankwire/third-party'

rows = []
foreach name, version : libraries
  rows += '  @0@ @1@ (@2@)'.format(name, version, licences[name])
  install_data(name + '.txt', install_dir: folder)
endforeach
configure_file(
  input: 'NOTICE.in',
  output: 'NOTICE',
  configuration: {'LIBRARIES': '\n'.join(rows)},
  install_dir: folder,
)
