#include "ssh/launch.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"
#include "base/random.h"
#include "base/string_list.h"
#include "common/console.h"
#include "common/say.h"
#include "launcher/launcher.h"
#include "link/secret.h"
#include "net/resolve.h"
#include "net/socket.h"
#include "ssh/alias.h"
#include "ssh/ssh.h"

/* What finds the program, and what its libraries read. The rest belongs to each host's login. */
#define ALWAYS_FORWARDED                                                                           \
    "PATH,LD_LIBRARY_PATH,VIRTUAL_ENV,CONDA_PREFIX,PYTHON*,RANKWIRE_*,PET_*,TORCH*,PYTORCH_*,"     \
    "OMP_*,NCCL_*,RCCL_*,GLOO_*,TP_*,CCL_*,FI_*,UCX_*,NVSHMEM_*,VLLM_*,CUDA_*,HIP_*,HSA_*,ROCR_*," \
    "ZE_*,ONEAPI_*,HF_*,TRANSFORMERS_*,TOKENIZERS_*,ACCELERATE_*,FSDP_*,PARALLELISM_CONFIG_*,"     \
    "MEGATRON_LM_*,DS_*,DEEPSPEED_*,SGLANG_*,JAX_*,XLA_*"

/* Among those, what opens the user's accounts elsewhere. It goes only where --forward names it. */
#define CREDENTIALS \
    "HF_*TOKEN*,HF_*KEY*,HF_*SECRET*,HF_*PASSW*,DS_*TOKEN*,DS_*KEY*,DS_*SECRET*,DS_*PASSW*"

bool ssh_is_wanted(const struct job_flags *flags)
{
    return option_is_given(&flags->hosts) || option_is_given(&flags->hostfile);
}

/* The hosts */

static bool read_hostfile(struct hosts *hosts, const char *path, rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    if (!rw_read_file(path, MAX_HOSTFILE_SIZE, &text))
        return errno == EFBIG ? rw_fail(error,
                                        "the host file %s is larger than the limit of %d MiB; name "
                                        "each host once, with its slots",
                                        path, MAX_HOSTFILE_SIZE >> 20)
                              : rw_fail_errno(error, "cannot read the host file %s", path);
    return hosts_read_file(hosts, rw_buffer_span(&text), error) ||
           rw_fail_within(error, "%s", path);
}

bool ssh_read_hosts(struct hosts *hosts, const struct job_flags *flags, rw_error *error)
{
    if (!option_is_given(&flags->hosts))
        return read_hostfile(hosts, flags->hostfile.text, error);
    if (option_is_given(&flags->hostfile))
        return rw_fail(error, "give --hosts or --hostfile, but not both");
    return hosts_read_option(hosts, flags->hosts.text, error) || rw_fail_within(error, "--hosts");
}

static bool check_flags(const struct launch *launch, rw_error *error)
{
    const struct job_flags *flags = &launch->config->flags;
    const struct option_value *spare[] = {&flags->node_rank, &flags->standalone,
                                          &flags->rdzv_endpoint};
    for (size_t i = 0; i < RW_COUNT(spare); i++)
        if (option_is_given(spare[i]))
            return rw_fail(error, "%s does not go with a list of hosts; leave it out",
                           spare[i]->origin);
    if (option_is_given(&flags->rdzv_backend) && strcmp(flags->rdzv_backend.text, "static") != 0)
        return option_reject(&flags->rdzv_backend, "static, with a list of hosts", error);
    const struct rendezvous_config *config = &launch->config->rendezvous;
    if (option_is_given(&flags->nnodes) && (size_t)config->max_hosts != launch->hosts.count)
        return rw_fail(error, "%s is %s, but the list has %zu host%s; leave it out",
                       flags->nnodes.origin, flags->nnodes.text, launch->hosts.count,
                       rw_plural(launch->hosts.count));
    return true;
}

/* False for a name with a user, which takes ssh even here. */
static bool is_this_host(const struct launch *launch, const char *name)
{
    struct rw_address address;
    size_t length = strlen(name);
    if (rw_address_parse(name, &address))
        return rw_is_own_address(&address);
    return strcasecmp(name, "localhost") == 0 ||
           (strncasecmp(name, launch->own_name, length) == 0 &&
            strchr(".", launch->own_name[length]));
}

static const char *ssh_command(const struct launch *launch)
{
    const struct option_value *ssh = &launch->config->flags.ssh;
    return option_is_given(ssh) ? ssh->text : "ssh";
}

/* Finds stand-ins for the first host's name, which the others may not know. ssh may come back to
 * this host, under whatever user or name, or have a HostName for it. */
static void locate_master(struct launch *launch)
{
    struct rw_resolved resolved;
    const struct listed_host *first = launch->hosts.at;
    const char *name = listed_host_name(first);
    if (is_this_host(launch, name))
        launch->is_master_here = true;
    else if (rw_resolve(name, rw_now() + RESOLVE_TIMEOUT, &resolved) && resolved.count > 0)
        launch->is_master_here = rw_is_own_address(&resolved.addresses[0]);
    else
        ssh_find_hostname(ssh_command(launch), first->name, launch->env, launch->master_hostname,
                          sizeof launch->master_hostname);
}

/* What all hosts are told */

static bool matches(const char *patterns, const char *entry)
{
    char name[256], pattern[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(entry, "="), entry);
    for (struct rw_span field; rw_next_field(&patterns, ',', &field);) {
        field = rw_span_trim(field);
        snprintf(pattern, sizeof pattern, "%.*s", (int)field.length, field.start);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    }
    return false;
}

static bool is_forwarded(const char *asked_for, const char *entry)
{
    return matches(asked_for, entry) ||
           (matches(ALWAYS_FORWARDED, entry) && !matches(CREDENTIALS, entry));
}

/* Other options keep their last value, but each --forward adds to the ones before. */
static bool gather_variables(struct launch *launch, rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer patterns = {0};
    const struct rw_option *forward = launch->config->flags.forward.option;
    const char *preset = rw_env_get(launch->env, forward->variable);
    rw_buffer_printf(&patterns, "%s", preset ? preset : "");
    for (size_t i = 0; i < launch->line->flag_count; i++)
        if (launch->line->flags[i].option == forward)
            rw_buffer_printf(&patterns, ",%s", launch->line->flags[i].text);
    need_memory(!patterns.failed);
    if (strchr(rw_buffer_text(&patterns), '='))
        return rw_fail(error, "--forward and RANKWIRE_FORWARD take only names, as in "
                              "HF_TOKEN,WANDB_*; set their values first");
    for (size_t i = 0; i < launch->env->count; i++)
        if (is_forwarded(rw_buffer_text(&patterns), launch->env->entries[i]))
            rw_packed_add(&launch->variables, "%s", launch->env->entries[i]);
    return true;
}

/* It travels in the orders, which no `ps` shows. */
static bool add_secret(struct launch *launch, rw_error *error)
{
    struct rw_secret_text secret;
    if (launch->config->rendezvous.secret)
        return true;
    if (!rw_secret_make(&secret))
        return rw_fail(error, "cannot make a secret for the job; set " RW_SECRET_VARIABLE);
    rw_packed_add(&launch->variables, RW_SECRET_VARIABLE "=%s", secret.text);
    return true;
}

/* The user's options, and after them ours, which therefore win. */
static void gather_words(struct launch *launch)
{
    const struct job_flags *flags = &launch->config->flags;
    struct rw_buffer *options = &launch->options;
    char **words = launch->line->words;
    for (; words < launch->line->operands && strcmp(*words, "--") != 0; words++)
        rw_packed_add(options, "%s", *words);
    rw_packed_add(&launch->program, "--");
    for (words = launch->line->operands; *words; words++)
        rw_packed_add(&launch->program, "%s", *words);
    rw_packed_add(options, "--hosts=");
    rw_packed_add(options, "--hostfile=");
    rw_packed_add(options, "--nnodes=%zu", launch->hosts.count);

    char id[24];
    snprintf(id, sizeof id, "%016" PRIx64, rw_random_id());
    if (!option_is_given(&flags->rdzv_id))
        rw_packed_add(options, "--rdzv-id=%s", id);
    if (option_is_given(&flags->master_port) || launch->hosts.count == 1)
        return;
    rw_packed_add(options, "--master-port=%d", rw_job_port(id, 0));
    if (!option_is_given(&flags->fallback_ports))
        rw_packed_add(options, "--fallback-ports=%s", fallback_ports(id).text);
}

/* The path by which the user came is likelier to hold elsewhere than where its links lead here. */
static bool find_folder(struct launch *launch, rw_error *error)
{
    const char *logical = rw_env_get(launch->env, "PWD");
    struct stat named, real;
    if (logical && *logical == '/' && stat(logical, &named) == 0 && stat(".", &real) == 0 &&
        named.st_dev == real.st_dev && named.st_ino == real.st_ino) {
        rw_copy_text(launch->folder, sizeof launch->folder, logical);
        return true;
    }
    return getcwd(launch->folder, sizeof launch->folder) ||
           rw_fail_errno(error, "cannot tell the current folder");
}

int launch_prepare(struct launch *launch, rw_error *error)
{
    if (!ssh_read_hosts(&launch->hosts, &launch->config->flags, error) ||
        !check_flags(launch, error) || !gather_variables(launch, error))
        return EXIT_USAGE;
    if (!add_secret(launch, error))
        return EXIT_REFUSED;
    gather_words(launch);
    need_memory(!launch->variables.failed && !launch->options.failed && !launch->program.failed);
    gethostname(launch->own_name, sizeof launch->own_name - 1);
    if (!option_is_given(&launch->config->flags.master_addr) && launch->hosts.count > 1)
        locate_master(launch);
    bool is_located =
        rw_find_program(launch->own_path) || rw_fail_errno(error, "cannot tell where rankwire is");
    return is_located && find_folder(launch, error) ? 0 : EXIT_REFUSED;
}

/* One host */

/* ssh keeps the first value of an option, so the user's own in --ssh come before ours. No `exec`
 * goes before them, as it would take an assignment for the program. A scheduler may signal every
 * process of the job, and ssh has to outlive that to carry the signal across. */
static bool start_ssh(const struct launch *launch, struct connection *connection,
                      struct orders orders, rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer here = {0}, there = {0};
    int seconds = (int)RW_MIN(orders.silence_timeout / RW_SECOND, 24 * 3600);
    int keepalive = orders.silence_timeout == RW_NEVER ? 0 : seconds / 4 + 1;
    rw_buffer_printf(&here,
                     "trap '' HUP INT QUIT TERM USR1 USR2 XCPU; "
                     "%s -T -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveCountMax=3 "
                     "-o ServerAliveInterval=%d -- \"$@\"",
                     ssh_command(launch), keepalive);
    rw_buffer_printf(&there, "exec ");
    rw_buffer_add_quoted(&there, launch->own_path, RW_QUOTE_ANY_SHELL);
    rw_buffer_printf(&there, " " SSH_REMOTE_FLAG);
    need_memory(!here.failed && !there.failed);
    const char *command[] = {"/bin/sh",  "-c", here.data, "sh", connection->host->name,
                             there.data, NULL};
    return connection_start(connection, (char **)command, launch->env, orders, error);
}

bool launch_host(const struct launch *launch, size_t node, struct connection *connection,
                 rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer options = {0};
    const struct listed_host *first = launch->hosts.at, *host = connection->host = &first[node];
    rw_buffer_add(&options, launch->options.data, launch->options.length);
    rw_packed_add(&options, "--node-rank=%zu", node);
    /* Even an empty one, so that only the list's own switches can change its order. */
    rw_packed_add(&options, "--switch=%s",
                  refuses_switch_order(&launch->config->flags) ? "" : host->switches.text);
    const struct option_value *nproc = &launch->config->flags.nproc_per_node;
    if (host->slots > 0 && !option_is_given(nproc) &&
        command_takes(launch->line->command, nproc->option))
        rw_packed_add(&options, "--nproc-per-node=%d", host->slots);
    if (node > 0) /* The first host's file has the whole job, and may well be this host's too. */
        rw_packed_add(&options, "--events=");
    need_memory(!options.failed);

    bool has_master = option_is_given(&launch->config->flags.master_addr),
         is_here = is_this_host(launch, host->name);
    const struct orders orders = {
        .command = launch->line->command->name,
        .folder = launch->folder,
        .variables = rw_buffer_span(&launch->variables),
        .options = rw_buffer_span(&options),
        .program = rw_buffer_span(&launch->program),
        .master = has_master ? "" : listed_host_name(first),
        .master_hostname = launch->master_hostname,
        .is_from_master = launch->is_master_here && node > 0 && !is_here,
        .has_one_console = console_is_one_file(),
        .silence_timeout = launch->config->rendezvous.silence.timeout,
    };
    const char *command[] = {launch->own_path, SSH_REMOTE_FLAG, NULL};
    return is_here ? connection_start(connection, (char **)command, launch->env, orders, error)
                   : start_ssh(launch, connection, orders, error);
}

void launch_free(struct launch *launch)
{
    hosts_free(&launch->hosts);
    rw_buffer_free(&launch->variables);
    rw_buffer_free(&launch->options);
    rw_buffer_free(&launch->program);
}
