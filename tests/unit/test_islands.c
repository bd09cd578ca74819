/* What a plan says of islands, on machines drawn at random. Each piece of advice is taken, and the
 * plan that follows is judged by the links that were drawn. A failure names its seed. */
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "machine/islands.h"
#include "place/plan.h"

enum { SEEDS = 4000, MAX_CARDS = 10, MAX_UNITS = 2 * MAX_CARDS };

struct draw {
    int name;
    uint64_t seed;
    enum rw_vendor vendor;
    rw_machine *machine;
    int cards, tiles;
    bool reaches[MAX_CARDS][MAX_CARDS];
    struct rw_env env;
    int visible[MAX_UNITS], visible_count; /* the card of each ordinal */
    int sharing, spread, ranks, tp;
};

static int below(struct draw *draw, int bound)
{
    return (int)random_below(&draw->seed, (uint32_t)bound);
}

static void close_transitively(struct draw *draw)
{
    for (int by = 0; by < draw->cards; by++)
        for (int a = 0; a < draw->cards; a++)
            for (int b = 0; b < draw->cards; b++)
                draw->reaches[a][b] |= a == b || (draw->reaches[a][by] && draw->reaches[by][b]);
}

static void draw_machine(struct draw *draw)
{
    rw_error error;
    draw->machine = rw_machine_new(false, &error);
    draw->cards = 2 + below(draw, MAX_CARDS - 1);
    draw->tiles = draw->vendor == RW_INTEL ? 1 + below(draw, 2) : 1;
    for (int card = 0; card < draw->cards; card++) {
        struct rw_site site = RW_NOWHERE;
        snprintf(site.pci, sizeof site.pci, "0000:%02x:00.0", card + 1);
        rw_machine_add_device(draw->machine, draw->vendor, &site)->tiles = draw->tiles;
        rw_island_begin(draw->machine, card);
    }
    for (int links = below(draw, draw->cards + 2); links > 0; links--) {
        int a = below(draw, draw->cards), b = below(draw, draw->cards);
        draw->reaches[a][b] = draw->reaches[b][a] = true;
        rw_island_join(draw->machine, a, b);
    }
    close_transitively(draw);
    assert_true(rw_machine_normalize(draw->machine, &error));
}

/* Leaves most of what is visible, in any order where the mask heeds order. */
static void draw_mask(struct draw *draw, const char *variable)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer mask = {0};
    int kept[MAX_UNITS] = {0}, before[MAX_UNITS], count = 0;
    memcpy(before, draw->visible, sizeof before);
    for (int i = 0; i < draw->visible_count; i++) {
        if (i >= 2 && below(draw, 6) == 0)
            continue;
        int last = count++, at = draw->vendor == RW_INTEL ? last : below(draw, count);
        kept[last] = kept[at];
        kept[at] = i;
    }
    for (int i = 0; i < count; i++) {
        rw_buffer_printf(&mask, "%s%d", i ? "," : "", kept[i]);
        draw->visible[i] = before[kept[i]];
    }
    draw->visible_count = count;
    rw_env_set(&draw->env, variable, "%s", mask.data);
}

static void draw_job(struct draw *draw)
{
    static const char *const masks[][2] = {{"CUDA_VISIBLE_DEVICES"},
                                           {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"},
                                           {"ZE_AFFINITY_MASK"}};
    rw_env_set(&draw->env, "NCCL_CONF_FILE", "/dev/null");
    for (; draw->visible_count < draw->cards * draw->tiles; draw->visible_count++)
        draw->visible[draw->visible_count] = draw->visible_count / draw->tiles;
    for (int i = 0; i < 2; i++)
        if (masks[draw->vendor][i] && below(draw, 2))
            draw_mask(draw, masks[draw->vendor][i]);
    draw->sharing = below(draw, 8) ? 1 : 2;
    draw->spread = draw->sharing > 1 || draw->visible_count < 4 || below(draw, 8) ? 1 : 2;
    int room = draw->visible_count / draw->spread;
    int each = 2 + below(draw, RW_MIN(room - 1, 3));
    draw->tp = each * draw->sharing;
    draw->ranks = draw->tp * (1 + below(draw, room / each));
}

static rw_plan *plan_with(const struct draw *draw, const struct rw_env *env, int tp)
{
    rw_error error;
    rw_request *request = rw_request_new(env->entries, &error);
    request->tp = tp;
    request->ranks_per_device = draw->sharing;
    request->devices_per_rank = draw->spread;
    rw_plan *plan = rw_plan_host(draw->machine, request, 0, 0, draw->ranks, draw->ranks, &error);
    rw_request_free(request);
    if (!plan)
        fail_msg("seed %d: %s", draw->name, error.text);
    return plan;
}

static const char *warning_of(const rw_plan *plan)
{
    for (size_t i = 0; i < plan->warnings.count; i++)
        if (strstr(plan->warnings.at[i], "straddle"))
            return plan->warnings.at[i];
    return NULL;
}

static int times_visible(const struct draw *draw, int card)
{
    int times = 0;
    for (int i = 0; i < draw->visible_count; i++)
        times += draw->visible[i] == card;
    return times;
}

/* It also checks that the ranks have only cards that the inherited masks left. */
static int count_whole(const struct draw *draw, const rw_plan *plan)
{
    int whole = 0;
    for (const rw_rank *first = plan->ranks; first < plan->ranks + plan->count; first += plan->tp) {
        bool is_whole = true;
        for (const rw_rank *rank = first; rank < first + plan->tp; rank++) {
            for (int card = 0; card < draw->cards; card++) {
                if (!rank->uses_device[card])
                    continue;
                require(draw->name, times_visible(draw, card) > 0);
                is_whole &= draw->reaches[rw_find_device(draw->machine, first->pci)][card];
            }
        }
        whole += is_whole;
    }
    return whole;
}

/* The most groups that any order of the visible devices keeps whole. */
static int best_possible(const struct draw *draw, int tp)
{
    int best = 0, width = tp / draw->sharing * draw->spread;
    for (int card = 0; card < draw->cards; card++) {
        int size = 0, least = 0;
        while (!draw->reaches[card][least])
            least++;
        for (int i = 0; least == card && i < draw->visible_count; i++)
            size += draw->reaches[card][draw->visible[i]];
        best += size / width;
    }
    return RW_MIN(best, draw->ranks / tp);
}

/* Sets the variables that `advice` starts with. Gives how many groups are then whole. */
static int follow(const struct draw *draw, const char *advice, int tp)
{
    RW_AUTO(rw_env_free) struct rw_env env = {0};
    char name[64], value[256];
    rw_env_copy(&env, &draw->env);
    for (int length; sscanf(advice, " %63[A-Z_]=%255[^ ;]%n", name, value, &length) == 2;
         advice += length)
        rw_env_set(&env, name, "%s", value);
    rw_plan *plan = plan_with(draw, &env, tp);
    int whole = count_whole(draw, plan);
    require(draw->name, whole < draw->ranks / tp || !warning_of(plan));
    rw_plan_free(plan);
    return whole;
}

static bool has_links(const struct draw *draw)
{
    for (int i = 0; i < draw->visible_count; i++)
        for (int card = 0; card < draw->cards; card++)
            if (draw->reaches[draw->visible[i]][card] &&
                (card != draw->visible[i] || draw->tiles > 1))
                return true;
    return false;
}

struct tally {
    int masks, smaller, hopeless;
};

static void check_advice(const struct draw *draw, const char *warning, int before,
                         struct tally *tally)
{
    const char *mask = strstr(warning, "; set "), *smaller = strstr(warning, "; --tp ");
    int after = mask ? follow(draw, mask + strlen("; set "), draw->tp) : before, tp = 1;
    require(draw->name, !mask || after > before);
    require(draw->name,
            (after == draw->ranks / draw->tp) == (strstr(warning, "each group in one") != NULL));
    require(draw->name, draw->vendor == RW_INTEL || after == best_possible(draw, draw->tp));
    require(draw->name, !strstr(warning, "no island has") == (best_possible(draw, draw->tp) > 0));
    if (smaller) {
        const char *with = strstr(smaller, "with ");
        tp = (int)strtol(smaller + strlen("; --tp "), NULL, 10);
        require(draw->name,
                follow(draw, with ? with + strlen("with ") : "", tp) == draw->ranks / tp);
    }
    for (int larger = tp + 1; after < draw->ranks / draw->tp && larger < draw->tp; larger++)
        if (draw->vendor != RW_INTEL && draw->ranks % larger == 0 && larger % draw->sharing == 0)
            require(draw->name, best_possible(draw, larger) < draw->ranks / larger);
    tally->masks += mask != NULL;
    tally->smaller += smaller != NULL;
    tally->hopeless += !mask && !smaller;
}

static void check_draw(const struct draw *draw, struct tally *tally)
{
    rw_plan *plan = plan_with(draw, &draw->env, draw->tp);
    const char *warning = warning_of(plan);
    int whole = count_whole(draw, plan);
    for (int rank = 0; rank < draw->ranks; rank++)
        require(draw->name,
                plan->ranks[rank].uses_device[draw->visible[rank / draw->sharing * draw->spread]]);
    require(draw->name, !warning == (whole == draw->ranks / draw->tp || !has_links(draw)));
    if (warning)
        check_advice(draw, warning, whole, tally);
    rw_plan_free(plan);
}

TEST(the_advice_holds_when_it_is_taken)
{
    struct tally tally = {0};
    for (int name = 0; name < SEEDS; name++) {
        struct draw draw = {.name = name, .seed = (uint64_t)name};
        draw.vendor = (enum rw_vendor)below(&draw, RW_VENDOR_COUNT);
        draw_machine(&draw);
        draw_job(&draw);
        check_draw(&draw, &tally);
        rw_env_free(&draw.env);
        rw_machine_free(draw.machine);
    }
    print_message("%d masks, %d smaller sizes, %d with neither\n", tally.masks, tally.smaller,
                  tally.hopeless);
    assert_true(tally.masks > SEEDS / 20 && tally.smaller > SEEDS / 100 && tally.hopeless > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_advice_holds_when_it_is_taken)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
