/* What the first host works out from every host's facts and from the proof. All of it is pure. */
#pragma once

#include "base/environment.h"
#include "doctor/findings.h"
#include "job/host.h"
#include "proof/leader.h"

/* `infos` are by node rank, and their facts may be any text at all. `layout` is NULL for an elastic
 * job, which takes the hosts that fit it. */
json_t *compile_report(const struct host_info *infos, int count, const rw_request *layout,
                       const struct rw_proof_leader *proof);

/* Where the job never formed: the report of this host alone. */
json_t *compile_report_alone(const char *facts, const char *host);

/* Adds to a report's findings, which stay gravest first. */
void report_add_findings(json_t *report, const json_t *more);

/* The exit status that goes with its findings. */
int report_status(const json_t *report);

/* print.c: the report as text, with nothing that the JSON lacks. It is safe on a terminal, whatever
 * the other hosts sent. */
void print_report(const json_t *report, struct rw_buffer *shown);

/* secrets.c: in a host's facts or a report, withholds each setting that may be a credential, and
 * the value of any such setting or variable wherever a message quotes it. */
void withhold_secrets(json_t *document, const struct rw_env *env);

/* The same in a JSON string, or in each that a value holds, which may quote any variable. */
void withhold_secrets_in_text(json_t *text, const struct rw_env *env);

/* host_facts.c: keeps only the fields that we know, each of its own type or null, and with every
 * text one printable line. Lists and texts are cut at limits that no real host reaches, so that the
 * result fits a message and is quick to compare. */
json_t *host_facts_tidy(const json_t *host_facts);

/* Any text gives tidy facts with that name; if it cannot be read, with a finding that says so. */
json_t *host_facts_read(const char *text, const char *host);

/* networks.c: the report's "networks", and the proof's refusal or warnings as findings. */
json_t *describe_networks(const struct rw_proof_leader *proof);
void check_networks(const struct rw_proof_leader *proof, json_t *findings);

/* fabric.c: the report's "fabric", which is null if there is none. Adds its findings. */
json_t *describe_fabric(const struct rw_proof_leader *proof, json_t *findings);

/* outliers.c: hosts that differ from the rest. */
void find_outliers(const json_t *hosts, const json_t *networks, json_t *findings);

/* rails.c: fabric ports that only some hosts can use. */
void compare_ports(const json_t *hosts, json_t *findings);
bool port_is_in_use(const json_t *port);
size_t count_ports_in_use(const json_t *ports);

/* Ports that differ do no harm to a job that leaves them alone. */
enum severity fabric_severity(const json_t *hosts);

/* For what `run` would say of the options, of one host or of all. */
void add_placement_refusal(json_t *findings, const rw_error *why);
