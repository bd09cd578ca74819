#include "machine/formats/xml.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

/* expat 2.9 deprecates the one whose result has 32 bits on some systems. */
#if XML_MAJOR_VERSION * 100 + XML_MINOR_VERSION >= 209
#define XML_GetCurrentLineNumber XML_GetCurrentLineNumber64
#endif

enum { MAX_DEPTH = 64, MAX_ELEMENTS = 500000, MAX_ATTRIBUTES = 4096 };

struct builder {
    XML_Parser parser;
    struct rw_xml *root, *open;
    struct rw_xml **link; /* where the next element goes */
    int depth, elements;
    const char *refusal;
};

static void refuse(struct builder *builder, const char *why)
{
    builder->refusal = why;
    XML_StopParser(builder->parser, XML_FALSE);
}

static struct rw_xml *new_element(const char *name, const char **attributes)
{
    size_t size = sizeof(struct rw_xml) + strlen(name) + 2;
    for (const char **text = attributes; *text; text++)
        size += strlen(*text) + 1;
    struct rw_xml *element = calloc(1, size);
    if (!element)
        return NULL;
    char *end = stpcpy(element->name, name);
    for (const char **text = attributes; *text; text++)
        end = stpcpy(end + 1, *text);
    return element;
}

static void on_start(void *data, const char *name, const char **attributes)
{
    struct builder *builder = data;
    struct rw_xml *element = NULL;
    if (++builder->depth > MAX_DEPTH)
        refuse(builder, "elements nest more than 64 deep" RW_PAST_LIMIT);
    else if (++builder->elements > MAX_ELEMENTS)
        refuse(builder, "there are more than 500000 elements" RW_PAST_LIMIT);
    else if (!(element = new_element(name, attributes)))
        refuse(builder, "out of memory");
    if (!element)
        return;
    element->parent = builder->open;
    element->line = XML_GetCurrentLineNumber(builder->parser);
    *builder->link = builder->open = element;
    builder->link = &element->child;
}

static void on_end(void *data, const char *name)
{
    struct builder *builder = data;
    (void)name;
    if (builder->refusal)
        return;
    builder->depth--;
    builder->link = &builder->open->next;
    builder->open = builder->open->parent;
}

static void on_text(void *data, const char *text, int length)
{
    struct builder *builder = data;
    if (builder->refusal || builder->open->child)
        return;
    rw_buffer_add(&builder->open->text, text, (size_t)length);
    if (builder->open->text.failed)
        refuse(builder, "out of memory");
}

/* Entities and default attributes can make a small file huge, and no topology declares any. */
static void on_doctype(void *data, const char *name, const char *system, const char *public,
                       int has_declarations)
{
    (void)name, (void)system, (void)public;
    if (has_declarations)
        refuse(data, "the DOCTYPE has declarations of its own, which no topology file has; take "
                     "them out");
}

static void explain_failure(const struct builder *builder, rw_error *error)
{
    enum XML_Error code = XML_GetErrorCode(builder->parser);
    unsigned long line = XML_GetCurrentLineNumber(builder->parser);
    bool cut = code == XML_ERROR_NO_ELEMENTS || code == XML_ERROR_UNCLOSED_TOKEN ||
               code == XML_ERROR_PARTIAL_CHAR;
    if (builder->refusal)
        rw_error_set(error, "line %lu: %s", line, builder->refusal);
    else if (cut)
        rw_error_set(error, "line %lu: the XML is cut short; copy the whole file again", line);
    else
        rw_error_set(error, "line %lu: malformed XML: %s", line, XML_ErrorString(code));
}

/* Expat holds all of an element's attributes before we see any, at many times their size. */
static bool has_too_many_attributes(const char *bytes, size_t count)
{
    size_t in_this_tag = 0;
    for (size_t i = 0; i < count && in_this_tag <= MAX_ATTRIBUTES; i++)
        in_this_tag = bytes[i] == '<' ? 0 : in_this_tag + (bytes[i] == '=');
    return in_this_tag > MAX_ATTRIBUTES;
}

struct rw_xml *rw_xml_parse(const char *bytes, size_t count, rw_error *error)
{
    if (has_too_many_attributes(bytes, count)) {
        rw_error_set(error, "an element has more than %d attributes" RW_PAST_LIMIT, MAX_ATTRIBUTES);
        return NULL;
    }
    struct builder builder = {.parser = XML_ParserCreate("UTF-8"), .link = &builder.root};
    if (!builder.parser) {
        rw_error_set(error, "out of memory");
        return NULL;
    }
    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, on_start, on_end);
    XML_SetCharacterDataHandler(builder.parser, on_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, on_doctype);
    if (XML_Parse(builder.parser, bytes, (int)count, XML_TRUE) != XML_STATUS_OK) {
        explain_failure(&builder, error);
        rw_xml_free(builder.root);
        builder.root = NULL;
    }
    XML_ParserFree(builder.parser);
    return builder.root;
}

void rw_xml_free(struct rw_xml *element)
{
    for (struct rw_xml *next; element; element = next) {
        next = element->next;
        rw_xml_free(element->child);
        rw_buffer_free(&element->text);
        free(element);
    }
}

bool rw_xml_is(const struct rw_xml *element, const char *name)
{
    return strcmp(element->name, name) == 0;
}

const struct rw_xml *rw_xml_child(const struct rw_xml *element, const char *name)
{
    const struct rw_xml *child = element->child;
    while (child && !rw_xml_is(child, name))
        child = child->next;
    return child;
}

static const char *after(const char *text)
{
    return text + strlen(text) + 1;
}

const char *rw_xml_get(const struct rw_xml *element, const char *attribute)
{
    for (const char *name = after(element->name); *name; name = after(after(name)))
        if (strcmp(name, attribute) == 0)
            return after(name);
    return "";
}

int rw_xml_number(const struct rw_xml *element, const char *attribute, int limit)
{
    int64_t number;
    return rw_parse_integer(rw_xml_get(element, attribute), 0, limit, &number) ? (int)number
                                                                               : RW_UNKNOWN;
}

void rw_xml_reject(rw_machine *machine, const struct rw_xml *element, const char *attribute,
                   const char *wanted)
{
    rw_machine_fail(machine, "line %lu: <%.40s> has %s=\"%.80s\", but it must be %s", element->line,
                    element->name, attribute, rw_xml_get(element, attribute), wanted);
}
