#include "link/codec.h"

#include <string.h>

struct rw_span rw_take_bytes(struct rw_codec *codec, size_t count)
{
    codec->failed |= count > codec->input.length;
    if (codec->failed)
        return (struct rw_span){"", 0};
    struct rw_span taken = {codec->input.start, count};
    codec->input.start += count;
    codec->input.length -= count;
    return taken;
}

void rw_code_bytes(struct rw_codec *codec, void *bytes, size_t count)
{
    if (codec->output) {
        rw_buffer_add(codec->output, bytes, count);
        codec->failed |= codec->output->failed;
        return;
    }
    struct rw_span taken = rw_take_bytes(codec, count);
    memset(bytes, 0, count);
    memcpy(bytes, taken.start, taken.length);
}

static int64_t within(struct rw_codec *codec, int64_t value, int64_t low, int64_t high)
{
    if (codec->output)
        return value;
    codec->failed |= value < low || value > high;
    return codec->failed ? low : value;
}

void rw_code_bool(struct rw_codec *codec, bool *value)
{
    uint8_t byte = codec->output && *value;
    rw_code_bytes(codec, &byte, 1);
    *value = byte != 0;
}

void rw_code_int(struct rw_codec *codec, int *value, int low, int high)
{
    rw_code_bytes(codec, value, sizeof *value);
    *value = (int)within(codec, *value, low, high);
}

void rw_code_int64(struct rw_codec *codec, int64_t *value, int64_t low, int64_t high)
{
    rw_code_bytes(codec, value, sizeof *value);
    *value = within(codec, *value, low, high);
}

void rw_code_id(struct rw_codec *codec, uint64_t *value)
{
    rw_code_bytes(codec, value, sizeof *value);
}

void rw_code_address(struct rw_codec *codec, struct rw_address *address)
{
    if (!codec->output)
        *address = (struct rw_address){0};
    rw_code_int(codec, &address->family, 0, AF_INET6);
    if (address->family != 0 && rw_address_size(address) == 0)
        codec->failed = true;
    rw_code_bytes(codec, address->bytes, rw_address_size(address));
}

void rw_code_span(struct rw_codec *codec, struct rw_span *span)
{
    uint32_t length = codec->output ? (uint32_t)span->length : 0;
    rw_code_bytes(codec, &length, sizeof length);
    if (codec->output)
        rw_code_bytes(codec, (char *)span->start, length);
    else
        *span = rw_take_bytes(codec, length);
}

void rw_code_string(struct rw_codec *codec, const char **string)
{
    const char *text = codec->output && *string ? *string : "";
    struct rw_span span = {text, strlen(text) + 1};
    rw_code_span(codec, &span);
    if (codec->output)
        return;
    codec->failed |= span.length == 0 || span.start[span.length - 1] != '\0';
    *string = codec->failed ? "" : span.start;
}

struct rw_codec rw_message_writer(struct rw_buffer *buffer, unsigned kind)
{
    struct rw_codec codec = rw_writer(buffer);
    rw_buffer_truncate(buffer, 0);
    rw_code_bytes(&codec, &kind, sizeof kind);
    return codec;
}

unsigned rw_read_kind(struct rw_codec *codec, int count)
{
    unsigned kind = 0;
    rw_code_enum(codec, &kind, count);
    return kind;
}

enum rw_parse rw_frame_read(struct rw_span *input, struct rw_span *message)
{
    struct rw_codec codec = rw_reader(*input);
    uint32_t length = 0;
    rw_code_bytes(&codec, &length, sizeof length);
    *message = rw_take_bytes(&codec, length);
    if (length > RW_LINK_MAX_MESSAGE)
        return RW_PARSE_INVALID;
    *input = codec.failed ? *input : codec.input;
    return codec.failed ? RW_PARSE_INCOMPLETE : RW_PARSED;
}

void rw_frame_write(struct rw_buffer *output, struct rw_span message)
{
    rw_code_span(&(struct rw_codec){.output = output}, &message);
}
