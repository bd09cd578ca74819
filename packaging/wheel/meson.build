# The command and the package each carry the libraries that they need. An installer chooses where
# the package goes, so no path from the command to it would hold for every Python and every scheme.
#
#   bin/rankwire               with librankwire-*.so.0 and the helpers in share/rankwire/
#   site-packages/rankwire/    with librankwire.so.0 and its own copies of all those, where the
#                              command is rankwire-watcher

# "pure" as there is no extension module, so that one wheel serves every release of Python.
# auditwheel wants no binary among pure files, so portable-wheel corrects a release's tag instead.
python = import('python').find_installation(pure: not is_static)
patchelf = find_program('patchelf')
carry = [python, files('carry.py'), patchelf, '@INPUT@']

# Meson must know the names before the build. carry.py holds them to what the binaries do need.
carried = []
foreach name : is_static ? [] : libraries.keys()
  carried += 'librankwire-@0@.so.0'.format(name.startswith('lib') ? name.substring(3) : name)
endforeach

subdir('command')
subdir('package')
