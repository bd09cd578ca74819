/* What the user and the site have told each library on this host. */
#pragma once

#include "base/text.h"
#include "env/libraries.h"

struct rw_settings {
    struct rw_setting of[RW_LIBRARIES];
    struct rw_env values, origins; /* by variable; they hold the text */
};

/* Reads `env` and NCCL's files. `interface` is the value of --interface, or NULL. */
bool rw_settings_read(struct rw_settings *settings, const struct rw_env *env, const char *interface,
                      rw_error *error);

/* As if no library had been told anything. */
void rw_settings_none(struct rw_settings *settings);

/* Reads every NCCL_ variable into `values` and `origins`, and leaves the rest empty. */
bool rw_settings_read_nccl(struct rw_settings *settings, const struct rw_env *env, rw_error *error);
void rw_settings_free(struct rw_settings *settings);

/* Sets a variable as NCCL would from its files, unless `env` has it. */
bool rw_nccl_conf_import(struct rw_env *env, const char *variable, rw_error *error);

/* The value that NCCL would take from this text of an nccl.conf. False if there is none. */
bool rw_nccl_conf_find(const char *text, const char *variable, struct rw_span *value);
