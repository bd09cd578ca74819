subdir('verbs')

# Loads vendors' libraries and PMIx in a process of their own. See helper.h.
probe = executable(
  'rankwire-probe',
  'cuda.c', 'hsa.c', 'level_zero.c', 'main.c', 'name_service.c', 'nvml.c', 'pmi.c', 'pmix.c',
  'store.c',
  verbs_sources,
  dependencies: [internal_dep, cc.find_library('dl', required: false)],
  install: not is_wheel,
  install_dir: get_option('libexecdir'),
)

# Loaded into ranks, whose Python has neither a sanitizer's runtime nor a fuzzer's.
no_gil = shared_module(
  'rankwire-no-gil', 'no_gil.c',
  name_prefix: '',
  dependencies: [dependency('threads'), cc.find_library('dl', required: false)],
  override_options: ['b_sanitize=none'],
  install: not is_wheel,
  install_dir: get_option('libexecdir'),
)

# Loaded into the fork server of --preload, which is Python too.
preload = shared_module(
  'rankwire-preload', 'preload.c',
  name_prefix: '',
  dependencies: [
    internal_dep.partial_dependency(includes: true, compile_args: true),
    cc.find_library('dl', required: false),
  ],
  override_options: ['b_sanitize=none'],
  install: not is_wheel,
  install_dir: get_option('libexecdir'),
)
