/* cmocka, what it needs before it, and what most tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_contains(text, part)                      \
    do {                                                 \
        if (!strstr(text, part))                         \
            fail_msg("'%s' is not in:\n%s", part, text); \
    } while (0)

/* An assertion in a random case, which names the seed to play again. */
#define require(seed, condition) require_of_seed((int)(seed), condition, #condition)

static inline void require_of_seed(int seed, bool holds, const char *condition)
{
    if (!holds)
        fail_msg("seed %d: not %s", seed, condition);
}

/* A number below `bound`, from SplitMix64: the same on every machine, so a seed names a case. */
static inline uint32_t random_below(uint64_t *seed, uint32_t bound)
{
    uint64_t z = *seed += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return (uint32_t)((z ^ (z >> 31)) % bound);
}
