/*
 * Messages between hosts. One function describes a message for both directions, so that writer
 * and reader cannot drift apart:
 *
 *     static void code_point(struct rw_codec *codec, struct point *point)
 *     {
 *         rw_code_int(codec, &point->x, 0, 99);
 *         rw_code_string(codec, &point->label);
 *     }
 *
 * Reading trusts nothing. A fault sets `failed` and gives the lowest allowed value, so the caller
 * checks once, at the end. Integers are in host byte order, as in the store's protocol.
 */
#pragma once

#include "base/buffer.h"
#include "net/address.h"

struct rw_codec {
    struct rw_buffer *output; /* NULL when reading */
    struct rw_span input;
    bool failed;
};

static inline struct rw_codec rw_writer(struct rw_buffer *output)
{
    return (struct rw_codec){.output = output};
}

static inline struct rw_codec rw_reader(struct rw_span input)
{
    return (struct rw_codec){.input = input};
}

void rw_code_bytes(struct rw_codec *codec, void *bytes, size_t count);
void rw_code_bool(struct rw_codec *codec, bool *value);
void rw_code_int(struct rw_codec *codec, int *value, int low, int high);
void rw_code_int64(struct rw_codec *codec, int64_t *value, int64_t low, int64_t high);
void rw_code_id(struct rw_codec *codec, uint64_t *value);
void rw_code_address(struct rw_codec *codec, struct rw_address *address);

/* What these three read points into the input. A NULL string is read as an empty one. */
void rw_code_span(struct rw_codec *codec, struct rw_span *span);
void rw_code_string(struct rw_codec *codec, const char **string);
struct rw_span rw_take_bytes(struct rw_codec *codec, size_t count);

#define rw_code_enum(codec, value, count)          \
    do {                                           \
        int number = (int)*(value);                \
        rw_code_int(codec, &number, 0, (count)-1); \
        *(value) = (__typeof__(*(value)))number;   \
    } while (0)

/* For messages that open with their kind, one of an enum's `count`. The writer empties `buffer`. */
struct rw_codec rw_message_writer(struct rw_buffer *buffer, unsigned kind);
unsigned rw_read_kind(struct rw_codec *codec, int count);

/* On a link each message is framed by its 32-bit length. On RW_PARSED, `input` moves past it. */
#define RW_LINK_MAX_MESSAGE ((size_t)4 << 20)
enum rw_parse { RW_PARSED, RW_PARSE_INCOMPLETE, RW_PARSE_INVALID };
enum rw_parse rw_frame_read(struct rw_span *input, struct rw_span *message);
void rw_frame_write(struct rw_buffer *output, struct rw_span message);
