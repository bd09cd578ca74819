cli_sources += files('results.c', 'selftest.c')
