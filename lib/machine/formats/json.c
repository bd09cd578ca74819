/* rankwire's own format, which holds all of a machine. Readers ignore fields that they do not know,
 * so SCHEMA changes only when an old reader would get a new file wrong. */
#include <limits.h>
#include <string.h>

#include "machine/fields.h"
#include "machine/formats/formats.h"

enum { SCHEMA = 1, MAX_VALUES = 500000, MAX_DEPTH = 64 };

static const struct rw_field machine_fields[] = {
    {"source", RW_TEXT_FIELD(rw_machine, source)},
    {"cpus", RW_FIELD(CPUS, rw_machine, cpus)},
    {"allowed_cpus", RW_FIELD(CPUS, rw_machine, allowed)},
    {"cuda_order", RW_FIELD(FLAG, rw_machine, cuda_order)},
    {"stated_distances", RW_FIELD(FLAG, rw_machine, stated_distances)},
    {"warnings", RW_FIELD(STRINGS, rw_machine, warnings)},
    {0},
};

static const char *const level_names[] = {"sockets", "numa_nodes", "l3_caches", "cores"};

static const struct rw_field domain_fields[] = {
    {"id", RW_NUMBER_FIELD(struct rw_domain, id, INT_MAX)},
    {"cpus", RW_FIELD(CPUS, struct rw_domain, cpus)},
    {0},
};

static const struct rw_field bridge_fields[] = {
    {"name", RW_TEXT_FIELD(struct rw_bridge, name)},
    {"parent", RW_NUMBER_FIELD(struct rw_bridge, parent, RW_MAX_BRIDGES)},
    {"host", RW_FIELD(FLAG, struct rw_bridge, host)},
    {0},
};

static const struct rw_field site_fields[] = {
    {"pci", RW_TEXT_FIELD(struct rw_site, pci)},
    {"bridge", RW_NUMBER_FIELD(struct rw_site, bridge, RW_MAX_BRIDGES)},
    {"numa", RW_NUMBER_FIELD(struct rw_site, numa, RW_MAX_NUMA - 1)},
    {"cpus", RW_FIELD(CPUS, struct rw_site, cpus)},
    {0},
};

static const struct rw_field device_fields[] = {
    {"vendor", RW_CHOICE_FIELD(struct rw_device, vendor, rw_vendor_names)},
    {"index", RW_NUMBER_FIELD(struct rw_device, index, SHRT_MAX)},
    {"model", RW_TEXT_FIELD(struct rw_device, model)},
    {"product_id", RW_NUMBER_FIELD(struct rw_device, product, 0xffffff)},
    {"uuid", RW_TEXT_FIELD(struct rw_device, uuid)},
    {"partition", RW_NUMBER_FIELD(struct rw_device, partition, RW_MAX_DEVICES)},
    {"mig_path", RW_TEXT_FIELD(struct rw_device, mig_path)},
    {"tiles", RW_NUMBER_FIELD(struct rw_device, tiles, RW_MAX_TILES)},
    {"island", RW_NUMBER_FIELD(struct rw_device, island, RW_MAX_DEVICES)},
    {"integrated", RW_FIELD(FLAG, struct rw_device, integrated)},
    {"problem", RW_TEXT_FIELD(struct rw_device, problem)},
    {0},
};

static const struct rw_field nic_fields[] = {
    {"name", RW_TEXT_FIELD(struct rw_nic, name)},
    {"named", RW_FIELD(FLAG, struct rw_nic, named)},
    {"software", RW_FIELD(FLAG, struct rw_nic, software)},
    {"fabric", RW_CHOICE_FIELD(struct rw_nic, fabric, rw_fabric_names)},
    {"port", RW_NUMBER_FIELD(struct rw_nic, port, UINT8_MAX)},
    {"live_ports", RW_NUMBER_FIELD(struct rw_nic, live_ports, INT_MAX)},
    {"speed_mbps", RW_NUMBER_FIELD(struct rw_nic, speed, INT_MAX)},
    {"problem", RW_TEXT_FIELD(struct rw_nic, problem)},
    {0},
};

/* Writes an array of structures. One with a site must have it as its first member. */
static bool write_array(json_t *root, const char *name, const struct rw_field *fields,
                        const void *items, size_t count, size_t size)
{
    json_t *array = rw_json_set(root, name, json_array());
    bool sited = fields == device_fields || fields == nic_fields;
    for (size_t i = 0; i < count; i++) {
        const char *item = (const char *)items + i * size;
        json_t *object = rw_json_append(array, json_object());
        if (!rw_fields_write(fields, item, object) ||
            (sited && !rw_fields_write(site_fields, item, object)))
            return false;
    }
    return array != NULL;
}

static bool write_distances(const rw_machine *machine, json_t *devices)
{
    for (size_t d = 0; d < machine->device_count; d++) {
        json_t *row = rw_json_set(json_array_get(devices, d), "nic_distances", json_array());
        for (size_t n = 0; n < machine->nic_count; n++)
            rw_json_append(
                row, json_string(rw_distance_names[rw_reach_between(machine, d, n).distance]));
        if (!row || json_array_size(row) < machine->nic_count)
            return false;
    }
    return true;
}

json_t *rw_machine_to_json(const rw_machine *machine)
{
    json_auto_t *root = json_pack("{si}", "schema", SCHEMA);
    bool good = rw_fields_write(machine_fields, machine, root) &&
                write_array(root, "devices", device_fields, machine->devices, machine->device_count,
                            sizeof *machine->devices) &&
                write_distances(machine, json_object_get(root, "devices")) &&
                write_array(root, "nics", nic_fields, machine->nics, machine->nic_count,
                            sizeof *machine->nics) &&
                write_array(root, "bridges", bridge_fields, machine->bridges, machine->bridge_count,
                            sizeof *machine->bridges);
    for (int level = 0; good && level < RW_LEVEL_COUNT; level++)
        good = write_array(root, level_names[level], domain_fields, machine->domains[level],
                           machine->domain_count[level], sizeof(struct rw_domain));
    return good ? json_incref(root) : NULL;
}

char *rw_machine_json(const rw_machine *machine, rw_error *error)
{
    return rw_json_dump(rw_machine_to_json(machine), JSON_INDENT(1), error);
}

static bool check_bridge(const rw_machine *machine, int bridge, rw_error *error)
{
    return bridge < (int)machine->bridge_count ||
           rw_fail(error, "it is below bridge %d, which is not listed before it", bridge);
}

static bool read_site(const rw_machine *machine, const json_t *object, struct rw_site *site,
                      rw_error *error)
{
    if (!rw_fields_read(site_fields, object, site, error))
        return false;
    if (*site->pci && !rw_pci_parse(site->pci, site->pci))
        return rw_fail(error, "\"pci\" must be a PCI address");
    return check_bridge(machine, site->bridge, error);
}

static bool read_domain(rw_machine *machine, const json_t *object, int level, rw_error *error)
{
    struct rw_domain domain = {0};
    int limit = rw_max_id((enum rw_level)level);
    if (!rw_fields_read(domain_fields, object, &domain, error))
        return false;
    if (domain.id <= limit)
        rw_machine_add_domain(machine, (enum rw_level)level, domain.id, &domain.cpus);
    return domain.id <= limit || rw_fail(error, "\"id\" must be at most %d", limit);
}

static bool read_bridge(rw_machine *machine, const json_t *object, int level, rw_error *error)
{
    struct rw_bridge bridge = {0};
    (void)level;
    if (!rw_fields_read(bridge_fields, object, &bridge, error) ||
        !check_bridge(machine, bridge.parent, error))
        return false;
    rw_machine_add_bridge(machine, bridge.name, bridge.host, bridge.parent);
    return true;
}

static bool read_nic(rw_machine *machine, const json_t *object, int level, rw_error *error)
{
    struct rw_nic *nic = rw_machine_add_nic(machine, NULL, RW_VERBS, &RW_NOWHERE);
    (void)level;
    if (!rw_fields_read(nic_fields, object, nic, error))
        return false;
    nic->live_ports = RW_MAX(nic->live_ports, 0);
    /* Earlier releases took the number in NCCL's dump for the verbs port. */
    nic->port = strcmp(machine->source, "nccl") == 0 ? RW_UNKNOWN : RW_MAX(nic->port, 1);
    return (*nic->name || rw_fail(error, "it has no \"name\"")) &&
           read_site(machine, object, &nic->site, error);
}

static bool read_device(rw_machine *machine, const json_t *object, int level, rw_error *error)
{
    struct rw_device *device = rw_machine_add_device(machine, RW_NVIDIA, &RW_NOWHERE);
    (void)level;
    if (!rw_fields_read(device_fields, object, device, error))
        return false;
    if (!json_is_string(json_object_get(object, "vendor")))
        return rw_fail(error, "it has no \"vendor\"");
    device->tiles = RW_MAX(device->tiles, 1);
    const json_t *row = json_object_get(object, "nic_distances");
    for (size_t n = 0; machine->stated_distances && n < machine->nic_count; n++) {
        int stated = rw_name_position(rw_distance_names, json_string_value(json_array_get(row, n)));
        if (stated == RW_UNKNOWN)
            return rw_fail(error, "\"nic_distances\" must name a distance for each NIC");
        device->stated_distances[n] = (uint8_t)stated;
    }
    return read_site(machine, object, &device->site, error);
}

/* `level` is passed on, for the sake of read_domain. */
static bool read_array(rw_machine *machine, const json_t *root, const char *name,
                       bool (*read)(rw_machine *, const json_t *, int, rw_error *), int level,
                       rw_error *error)
{
    const json_t *array = json_object_get(root, name);
    if (array && !json_is_array(array))
        return rw_fail(error, "\"%s\" must be an array", name);
    for (size_t i = 0; i < json_array_size(array); i++) {
        bool good = read(machine, json_array_get(array, i), level, error);
        if (!rw_machine_check(machine, error) || !good)
            return rw_fail_within(error, "%s[%zu]", name, i);
    }
    return true;
}

/* Jansson needs some 200 bytes for each "{}", so a file is measured before it is loaded. Every
 * value but the outermost follows a comma or an opening bracket. */
static bool check_size(const char *text, rw_error *error)
{
    int values = 0, depth = 0;
    for (bool in_string = false; *text; text++) {
        if (*text == '\\' && text[1])
            text++;
        else if (*text == '"')
            in_string = !in_string;
        else if (!in_string && strchr(",[{", *text) && ++values > MAX_VALUES)
            return rw_fail(error, "it has more than %d values" RW_PAST_LIMIT, MAX_VALUES);
        if (!in_string)
            depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
        if (depth > MAX_DEPTH)
            return rw_fail(error, "its values nest more than %d deep" RW_PAST_LIMIT, MAX_DEPTH);
    }
    return true;
}

/* A report of doctor's stands for the first of its hosts that has a topology. */
static const json_t *find_topology(const json_t *document)
{
    size_t i;
    const json_t *host;
    json_array_foreach(json_object_get(document, "hosts"), i, host)
        if (json_is_object(json_object_get(host, "topology")))
            return json_object_get(host, "topology");
    const json_t *of_selftest = json_object_get(document, "topology");
    return json_is_object(of_selftest) ? of_selftest : document;
}

bool rw_read_json(rw_machine *machine, const char *text, rw_error *error)
{
    if (!check_size(text, error))
        return false;
    json_error_t failure;
    json_auto_t *document = json_loads(text, JSON_REJECT_DUPLICATES, &failure);
    if (!document)
        return rw_fail(error, "line %d: malformed or cut JSON: %s", failure.line, failure.text);
    const json_t *root = find_topology(document);
    long long schema = rw_json_int64(root, "schema");
    if (!json_object_get(root, "schema") || !json_object_get(root, "devices"))
        return rw_fail(error, "this JSON is not from 'rankwire topo --json' or 'doctor --report'");
    if (schema < 1)
        return rw_fail(error, "\"schema\" must be a whole number, such as %d", SCHEMA);
    if (schema > SCHEMA)
        return rw_fail(error, "it has schema %lld and this release reads %d; upgrade rankwire",
                       schema, SCHEMA);
    for (int level = 0; level < RW_LEVEL_COUNT; level++)
        if (!read_array(machine, root, level_names[level], read_domain, level, error))
            return false;
    return rw_fields_read(machine_fields, root, machine, error) &&
           read_array(machine, root, "bridges", read_bridge, 0, error) &&
           read_array(machine, root, "nics", read_nic, 0, error) &&
           read_array(machine, root, "devices", read_device, 0, error);
}
