cli_sources += files(
  'engine.c',
  'engine_watch.c',
  'exit_cause.c',
  'group.c',
  'hook.c',
  'outcome.c',
  'preload.c',
  'preload_message.c',
  'preload_model.c',
  'program.c',
  'reaper.c',
  'workers.c',
)
