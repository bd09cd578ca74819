cli_sources += files(
  'plan.c',
  'report.c',
  'svg.c',
  'table.c',
  'topo.c',
  'tree.c',
  'vllm.c',
  'whoami.c',
)
