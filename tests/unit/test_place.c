/* Properties of plans, on machines drawn at random. A failure names its seed. */
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "machine/formats/read.h"
#include "place/plan.h"

enum { SEEDS = 1500, MAX_GPUS = 6, MAX_NICS = 4, CORES_PER_NODE = 8 };

/* A machine and a job, with what the test knows of them for itself. */
struct draw {
    int name;
    uint64_t seed;
    rw_machine *machine;
    int nodes;
    int hub[MAX_GPUS + MAX_NICS]; /* each part's switch, 2 for each node, or -1 */
    int visible[MAX_GPUS], visible_count;
    int sharing, ranks;
    bool masks;
    rw_plan *plan;
};

static int below(struct draw *draw, int bound)
{
    return (int)random_below(&draw->seed, (uint32_t)bound);
}

static int sibling(const struct draw *draw, int cpu)
{
    return (cpu + draw->nodes * CORES_PER_NODE) % (2 * draw->nodes * CORES_PER_NODE);
}

static void draw_cpus(struct draw *draw)
{
    int odds = below(draw, 2) ? 1 : 3;
    for (int node = 0; node < draw->nodes; node++) {
        struct rw_cpus all = {0};
        for (int cpu = node * CORES_PER_NODE; cpu < (node + 1) * CORES_PER_NODE; cpu++) {
            struct rw_cpus core = {0};
            rw_cpus_add(&core, cpu);
            rw_cpus_add(&core, sibling(draw, cpu));
            rw_cpus_merge(&all, &core);
            if (below(draw, odds) == 0)
                rw_cpus_merge(&draw->machine->allowed, &core);
            rw_machine_add_domain(draw->machine, RW_CORE, RW_UNKNOWN, &core);
        }
        rw_machine_add_domain(draw->machine, RW_NUMA, node, &all);
        for (int i = 0; i < 2; i++)
            rw_machine_add_bridge(draw->machine, "", false, RW_UNKNOWN);
    }
}

static struct rw_site draw_site(struct draw *draw, int part)
{
    struct rw_site site = RW_NOWHERE;
    snprintf(site.pci, sizeof site.pci, "0000:%02x:00.0", part + 1);
    site.numa = below(draw, draw->nodes + 1) - 1;
    if (site.numa != RW_UNKNOWN && below(draw, 2))
        site.bridge = 2 * site.numa + below(draw, 2);
    draw->hub[part] = site.bridge;
    return site;
}

static void draw_machine(struct draw *draw, enum rw_vendor vendor)
{
    rw_error error;
    draw->machine = calloc(1, sizeof *draw->machine);
    draw->nodes = 1 + below(draw, 3);
    draw_cpus(draw);
    for (int i = 0, count = 1 + below(draw, MAX_GPUS); i < count; i++) {
        struct rw_site site = draw_site(draw, i);
        rw_machine_add_device(draw->machine, vendor, &site);
    }
    for (int i = 0, count = below(draw, MAX_NICS + 1); i < count; i++) {
        struct rw_site site = draw_site(draw, MAX_GPUS + i);
        struct rw_nic *nic =
            rw_machine_add_nic(draw->machine, (char[]){(char)('0' + i), 0}, RW_INFINIBAND, &site);
        nic->speed = below(draw, 4) ? 400000 : 100000;
        rw_copy_text(nic->problem, sizeof nic->problem, below(draw, 6) ? "" : "down");
    }
    assert_true(rw_machine_normalize(draw->machine, &error));
}

/* Some of the devices, in any order where the vendor's mask heeds order. */
static void draw_mask(struct draw *draw, enum rw_vendor vendor, struct rw_buffer *variable)
{
    static const char *const names[] = {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                        "ZE_AFFINITY_MASK"};
    int count = (int)draw->machine->device_count, always = below(draw, count);
    for (int i = 0; i < count; i++) {
        if (i != always && below(draw, 4) == 0)
            continue;
        int last = draw->visible_count++, at = vendor == RW_INTEL ? last : below(draw, last + 1);
        draw->visible[last] = draw->visible[at];
        draw->visible[at] = i;
    }
    for (int i = 0; i < draw->visible_count; i++)
        rw_buffer_printf(variable, "%s%s%d", i ? "" : names[vendor], i ? "," : "=",
                         draw->visible[i]);
}

static void check_each_draw(void (*check)(const struct draw *))
{
    for (int name = 0; name < SEEDS; name++) {
        RW_AUTO(rw_buffer_free) struct rw_buffer mask = {0};
        struct draw draw = {.name = name, .seed = (uint64_t)name};
        enum rw_vendor vendor = (enum rw_vendor)below(&draw, RW_VENDOR_COUNT);
        rw_error error;
        draw_machine(&draw, vendor);
        draw_mask(&draw, vendor, &mask);
        rw_request *request = rw_request_new((char *[]){mask.data, NULL}, &error);
        request->ranks_per_device = draw.sharing = below(&draw, 4) ? 1 : 2;
        request->mask = draw.masks = below(&draw, 2);
        request->bind = below(&draw, RW_BIND_NONE + 1);
        int room = draw.visible_count * draw.sharing;
        draw.ranks = 1 + below(&draw, RW_MIN(room, 7));
        assert_null(rw_plan_host(draw.machine, request, 0, 0, room + 1, room + 1, &error));
        draw.plan = rw_plan_host(draw.machine, request, 0, 0, draw.ranks, draw.ranks, &error);
        if (draw.plan)
            check(&draw);
        else
            fail_msg("seed %d: %s", name, error.text);
        rw_plan_free(draw.plan);
        rw_request_free(request);
        rw_machine_free(draw.machine);
    }
}

static int device_of(const struct draw *draw, int rank)
{
    return draw->visible[rank / draw->sharing];
}

static void check_devices(const struct draw *draw)
{
    for (int r = 0; r < draw->ranks; r++) {
        const rw_rank *rank = &draw->plan->ranks[r];
        int users = 0;
        for (int other = 0; other < draw->ranks; other++)
            users += strcmp(draw->plan->ranks[other].pci, rank->pci) == 0;
        require(draw->name, users <= draw->sharing);
        require(draw->name,
                strcmp(rank->pci, draw->machine->devices[device_of(draw, r)].site.pci) == 0);
        require(draw->name, rank->ordinal == (draw->masks ? 0 : r / draw->sharing));
    }
}

TEST(no_device_has_two_ranks_unless_asked)
{
    check_each_draw(check_devices);
}

/* A worker with the rank's mask must see that rank's device, and no other. */
static void check_masks(const struct draw *draw)
{
    for (int r = 0; r < draw->ranks; r++) {
        const rw_rank *rank = &draw->plan->ranks[r];
        rw_error error;
        int count = 0;
        require(draw->name, (rank->masks.count > 0) == draw->masks);
        if (!draw->masks)
            continue;
        rw_request *inner = rw_request_new(rank->masks.entries, &error);
        rw_plan *seen = rw_plan_self(draw->machine, inner, &error);
        require(draw->name,
                rw_count_ranks(draw->machine, inner, "auto", &count, &error) && count == 1);
        require(draw->name, strcmp(seen->ranks->pci, rank->pci) == 0);
        rw_plan_free(seen);
        rw_request_free(inner);
    }
}

TEST(no_mask_is_widened)
{
    check_each_draw(check_masks);
}

static struct rw_cpus allowed_near(const struct draw *draw, int rank)
{
    const rw_machine *machine = draw->machine;
    struct rw_cpus near =
        rw_cpus_common(&machine->devices[device_of(draw, rank)].site.cpus, &machine->allowed);
    return rw_cpus_empty(&near) ? machine->allowed : near;
}

static void check_cores(const struct draw *draw)
{
    struct rw_cpus used = {0};
    bool any_shared = false;
    for (int r = 0; r < draw->ranks; r++) {
        const rw_rank *rank = &draw->plan->ranks[r];
        struct rw_cpus near = allowed_near(draw, r), taken = rw_cpus_common(&used, &rank->cpus);
        require(draw->name, rw_cpus_within(&rank->cpus, &near));
        require(draw->name, rw_cpus_empty(&rank->bound) ||
                                rw_cpus_within(&rank->bound, &draw->machine->allowed));
        for (int cpu = -1; (cpu = rw_cpus_from(&rank->cpus, cpu + 1)) >= 0;)
            require(draw->name, rw_cpus_has(&rank->cpus, sibling(draw, cpu)));
        any_shared |= !rw_cpus_empty(&taken);
        rw_cpus_merge(&used, &rank->cpus);
    }
    /* Hall's condition: cores may be shared only if some set has more ranks than cores. */
    bool crowded = false;
    for (int r = 0; r < draw->ranks; r++) {
        struct rw_cpus near = allowed_near(draw, r);
        int inside = 0;
        for (int other = 0; other < draw->ranks; other++) {
            struct rw_cpus theirs = allowed_near(draw, other);
            inside += rw_cpus_within(&theirs, &near);
        }
        crowded |= inside > rw_cpus_count(&near) / 2;
        require(draw->name, rw_cpus_within(&near, &used));
    }
    require(draw->name, any_shared == crowded);
}

TEST(cores_are_whole_near_allowed_and_disjoint)
{
    check_each_draw(check_cores);
}

/* Higher is better: nearness, then speed. 0 for a NIC that is down. */
static int merit(const struct draw *draw, int rank, size_t n)
{
    int gpu = device_of(draw, rank), node = draw->machine->devices[gpu].site.numa;
    const struct rw_nic *nic = &draw->machine->nics[n];
    int nearness = draw->hub[gpu] >= 0 && draw->hub[gpu] == draw->hub[MAX_GPUS + n] ? 2
                   : node != RW_UNKNOWN && node == nic->site.numa                   ? 1
                                                                                    : 0;
    return *nic->problem ? 0 : nearness * 1000000 + nic->speed;
}

static bool is_best(const struct draw *draw, int rank, size_t n)
{
    for (size_t other = 0; other < draw->machine->nic_count; other++)
        if (merit(draw, rank, other) > merit(draw, rank, n))
            return false;
    return merit(draw, rank, n) > 0;
}

static int busiest(const int *load)
{
    int most = 0;
    for (int n = 0; n < MAX_NICS; n++)
        most = RW_MAX(most, load[n]);
    return most;
}

/* Tries every way of giving the ranks from `rank` on one of their best NICs. */
static int least_load(const struct draw *draw, int rank, int *load)
{
    int least = -1;
    for (size_t n = 0; rank < draw->ranks && n < draw->machine->nic_count; n++) {
        if (!is_best(draw, rank, n))
            continue;
        load[n]++;
        int result = least_load(draw, rank + 1, load);
        load[n]--;
        least = least < 0 ? result : RW_MIN(least, result);
    }
    return least < 0 ? busiest(load) : least;
}

static void check_nics(const struct draw *draw)
{
    int load[MAX_NICS] = {0};
    for (int r = 0; r < draw->ranks; r++) {
        for (size_t i = 0; rw_rank_nic(&draw->plan->ranks[r], i); i++) {
            size_t n = (size_t)(*rw_rank_nic(&draw->plan->ranks[r], i) - '0');
            require(draw->name, is_best(draw, r, n));
            load[n]++;
        }
    }
    require(draw->name, busiest(load) == least_load(draw, 0, (int[MAX_NICS]){0}));
    for (int r = 0; r < draw->ranks; r++)
        for (size_t n = 0; n < draw->machine->nic_count; n++)
            require(draw->name,
                    !is_best(draw, r, n) || (load[n] > 0 && draw->plan->ranks[r].nics.count > 0));
}

TEST(nic_load_is_the_brute_force_optimum)
{
    check_each_draw(check_nics);
}

static void check_round_trip(const struct draw *draw)
{
    rw_error error;
    char *first = rw_machine_json(draw->machine, &error);
    rw_machine *again = rw_machine_parse(first, strlen(first), &error);
    char *second = rw_machine_json(again, &error);
    require(draw->name, strcmp(first, second) == 0);
    free(first);
    free(second);
    rw_machine_free(again);
}

TEST(json_loses_nothing)
{
    check_each_draw(check_round_trip);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_device_has_two_ranks_unless_asked),
        cmocka_unit_test(no_mask_is_widened),
        cmocka_unit_test(cores_are_whole_near_allowed_and_disjoint),
        cmocka_unit_test(nic_load_is_the_brute_force_optimum),
        cmocka_unit_test(json_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
