/*
 * rankwire-probe does, in a process of its own, what may hang or would leave something behind.
 *
 *     nvml, cuda, hsa, level-zero     prints "device<TAB>field<TAB>..." for each device
 *     nvml-links, level-zero-links    likewise: its address, and where its live links lead
 *     nvml-fabric                     likewise: its address, registration and NVLink domain
 *     name-service KIND KEY VALUE     publishes the value, until a line comes on standard input
 *     name-service KIND KEY           until then, prints "value<TAB>..." whenever the value changes
 *     verbs                           talks to the fabric's leader, and prints nothing of use
 *
 * Its last line is "end", or else "error<TAB>reason". The vendors' types are declared by hand, so
 * that no SDK is needed to build; the tests hold them to the real headers.
 */
#pragma once

#include "base/common.h"

_Noreturn void give_up(const char *format, ...) RW_PRINTF(1, 2);

/* Loads the library, in which the two below then look. Only `load` gives up without it. */
bool try_load(const char *library);
void load(const char *library);

/* Stores a function's address in a pointer of its own type. Only `need` gives up without it. */
void find(void *pointer, const char *function);
void need(void *pointer, const char *function);

/* As 8-4-4-4-12 hexadecimal digits. */
void print_uuid(const unsigned char bytes[static 16]);

void list_cuda(void);
void list_hsa(void);
void list_nvml(void);
void list_nvml_links(void);
void list_nvml_fabric(void);
void list_level_zero(void);
void list_level_zero_links(void);
void use_name_service(const char *kind, const char *key, const char *value);

enum { VALUE_SIZE = 1024 };

/* Each of these may block, and calls give_up if it cannot go on. */
struct name_service {
    const char *kind;
    void (*open)(void);
    void (*publish)(const char *key, const char *value);
    void (*look_up)(const char *key, char value[static VALUE_SIZE]); /* may leave it as it is */
    void (*unpublish)(const char *key);
    void (*close)(void); /* may be NULL */
};

extern const struct name_service store_service, pmi_service, pmix_service, pmix_job_service;
