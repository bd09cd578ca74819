/* What this installation was built from, and where the rest of it is. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Twelve hex digits, then "-dirty" if the sources differed from that commit. "" where unknown. */
const char *rw_commit(void);

/* The file that this process runs. */
bool rw_find_program(char path[static PATH_MAX]);

/* The path of rankwire-probe, or where it ought to be. */
void rw_find_helper(char path[static PATH_MAX]);
