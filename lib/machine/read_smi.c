/*
 * The matrix that `nvidia-smi topo -m` prints, as people paste it. Terminals and web pages mangle
 * its spacing, so nothing here depends on columns lining up: the header says how many cells a row
 * has, and the cells come from so small a vocabulary that they can be told apart when glued.
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "machine/read.h"

#define DIGITS "0123456789"

struct reader {
    rw_machine *machine;
    size_t line; /* for messages */
    size_t gpus; /* columns of each kind; the GPUs come first */
    size_t nics;
    bool has_cpus, has_numa;
    int numbers[RW_MAX_DEVICES]; /* the N of each GPUN */
    rw_error *error;
};

/* The length of what starts `text` if it counts as a space: blanks, the marks of a Markdown table
 * or quotation, or a colour code, whose ESC may be lost or spelt out. */
static size_t filler_length(const char *text)
{
    static const char *const fillers[] = {"\t",  "\r",   "|",      ">",      "`",
                                          "*",   "\033", "^[",     "\\x1b",  "\\033",
                                          "\\t", "\\e",  "\u00a0", "\ufffd", "\u241b"};
    for (size_t i = 0; i < RW_COUNT(fillers); i++)
        if (*text == *fillers[i] && rw_starts_with(text, fillers[i]))
            return strlen(fillers[i]);
    size_t digits = *text == '[' ? strspn(text + 1, DIGITS ";") : 0;
    return digits && text[1 + digits] == 'm' ? digits + 2 : 0;
}

/* Blanks the fillers, and ends each line with a NUL. */
static void clean(char *text)
{
    bool only_returns = !strchr(text, '\n');
    while (*text) {
        bool ends_line = *text == (only_returns ? '\r' : '\n');
        size_t length = ends_line ? 1 : filler_length(text);
        memset(text, ends_line ? '\0' : ' ', length);
        text += RW_MAX(length, 1);
    }
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " ");
}

static bool take(const char **text, const char *word)
{
    const char *start = skip_spaces(*text);
    if (!rw_starts_with(start, word))
        return false;
    *text = start + strlen(word);
    return true;
}

/* Takes a label such as GPU3. */
static bool take_numbered(const char **text, const char *prefix, int *number)
{
    const char *rest = *text;
    int64_t value;
    if (!take(&rest, prefix))
        return false;
    struct rw_span digits = {rest, strspn(rest, DIGITS)};
    if (!rw_span_integer(digits, 0, 9999, &value))
        return false;
    *number = (int)value;
    *text = rest + digits.length;
    return true;
}

/* False at the end of the line. A word that does not fit comes back as "?". */
static bool take_word(const char **text, char *word, size_t size)
{
    const char *start = skip_spaces(*text);
    size_t length = strcspn(start, " ");
    snprintf(word, size, "%.*s", length < size ? (int)length : 1, length < size ? start : "?");
    *text = start + length;
    return length > 0;
}

static bool take_cell(const char **text, enum rw_distance *distance)
{
    static const struct {
        const char *word;
        enum rw_distance distance;
    } cells[] = {{"X", RW_PIX},     {"PIX", RW_PIX}, {"PXB", RW_PXB}, {"PHB", RW_PHB},
                 {"NODE", RW_NODE}, {"SYS", RW_SYS}, {"SOC", RW_SYS}, {"C2C", RW_PIX}};
    int links;
    for (size_t i = 0; i < RW_COUNT(cells); i++) {
        if (take(text, cells[i].word)) {
            *distance = cells[i].distance;
            return true;
        }
    }
    *distance = RW_PIX;
    return take_numbered(text, "NV", &links);
}

/* Where the header starts on this line, or NULL. Prose may name GPUs too, so a header must be
 * followed by a row: `next` must have the same label and then the X of the diagonal. */
static const char *find_header(const char *line, const char *next)
{
    const char *header = strstr(line, "GPU"), *row = strstr(next, "GPU");
    int column, label;
    if (!row || !take_numbered(&row, "GPU", &label) || !take(&row, "X"))
        return NULL;
    for (; header; header = strstr(header + 1, "GPU"))
        if (take_numbered(&(const char *){header}, "GPU", &column) && column == label)
            return header;
    return NULL;
}

/* The other column with that word in its heading is "GPU NUMA ID". */
static bool has_numa_column(const char *header)
{
    const char *first = strstr(header, "NUMA");
    return first && take(&first, "NUMA") && take(&first, "Affinity");
}

static bool read_header(struct reader *reader, const char *text)
{
    for (int number; take_numbered(&text, "GPU", &number);) {
        if (reader->gpus == RW_MAX_DEVICES)
            return rw_fail(reader->error, "the machine has more than %d accelerators" RW_PAST_LIMIT,
                           RW_MAX_DEVICES);
        reader->numbers[reader->gpus++] = number;
    }
    reader->has_cpus = strstr(text, "CPU");
    reader->has_numa = has_numa_column(text);
    while (!take(&text, "CPU") && !take(&text, "NUMA") && !take(&text, "GPU")) {
        char name[64];
        int number;
        bool is_label = take_numbered(&text, "NIC", &number);
        if (is_label)
            snprintf(name, sizeof name, "NIC%d", number);
        else if (!take_word(&text, name, sizeof name))
            break;
        struct rw_nic *nic = rw_machine_add_nic(
            reader->machine, name, rw_fabric_named(name, RW_VERBS), &RW_NOWHERE, reader->error);
        if (!nic)
            return false;
        nic->named = !is_label;
        reader->nics++;
    }
    return true;
}

/* Leaves the set empty for a blank or N/A. */
static bool take_list(const struct reader *reader, const char **text, const char *what,
                      struct rw_cpus *set)
{
    char word[4096];
    if (!take_word(text, word, sizeof word) || strcmp(word, "N/A") == 0)
        return true;
    size_t length = strlen(word);
    if (word[length - 1] == ',') /* nvidia-smi cuts long lists */
        word[length - 1] = '\0';
    return rw_cpus_parse_list(word, set) ||
           rw_fail(reader->error, "line %zu: '%.40s' should be a list of %s below %d", reader->line,
                   word, what, RW_MAX_CPUS);
}

static bool read_affinity(const struct reader *reader, const char *text, struct rw_site *site)
{
    struct rw_cpus nodes = {0};
    if (reader->has_cpus && !take_list(reader, &text, "CPUs", &site->cpus))
        return false;
    if (reader->has_numa && !*text && rw_cpus_count(&site->cpus) > 1)
        return rw_fail(reader->error, "line %zu: it is cut short in its list of CPUs",
                       reader->line);
    if (reader->has_numa && !take_list(reader, &text, "NUMA nodes", &nodes))
        return false;
    /* Where the CPUs are blank, the one number left on the line is the GPU's own memory node. */
    if (reader->has_numa && rw_cpus_empty(&nodes) && rw_cpus_count(&site->cpus) == 1)
        site->cpus = (struct rw_cpus){0};
    /* After the CPUs' node come those of memory alone, such as Grace's for each GPU. */
    int node = rw_cpus_from(&nodes, 0);
    site->numa = node < RW_MAX_NUMA ? node : RW_UNKNOWN;
    return site->numa == RW_UNKNOWN || rw_domain_numbered(reader->machine, RW_NUMA, node) ||
           rw_machine_add_domain(reader->machine, RW_NUMA, node, &site->cpus, reader->error);
}

static bool read_row(const struct reader *reader, const char *line)
{
    size_t row = reader->machine->device_count, columns = reader->gpus + reader->nics;
    const char *text = strstr(line, "GPU");
    int number;
    if (!text || !take_numbered(&text, "GPU", &number) || number != reader->numbers[row])
        return rw_fail(reader->error, "line %zu: the row of GPU%d is missing; paste all of them",
                       reader->line, reader->numbers[row]);
    struct rw_device *device =
        rw_machine_add_device(reader->machine, RW_NVIDIA, &RW_NOWHERE, reader->error);
    if (!device)
        return false;
    device->index = number;
    for (size_t column = 0; column < columns; column++) {
        enum rw_distance distance;
        if (!take_cell(&text, &distance))
            return rw_fail(reader->error,
                           "line %zu: the row of GPU%d has %zu cells where the header has %zu; "
                           "paste it whole, with no line wrapped",
                           reader->line, number, column, columns);
        if (column >= reader->gpus)
            device->stated_distances[column - reader->gpus] = (uint8_t)distance;
    }
    if (isalpha((unsigned char)*skip_spaces(text)) && !take(&(const char *){text}, "N/A"))
        return rw_fail(reader->error, "line %zu: the row of GPU%d has more cells than the header",
                       reader->line, number);
    return read_affinity(reader, text, &device->site);
}

/* "NIC3: mlx5_3" */
static void read_legend(const struct reader *reader, const char *line)
{
    const char *text = strstr(line, "NIC");
    char label[16], name[64];
    int number;
    if (!text || !take_numbered(&text, "NIC", &number) || !take(&text, ":") ||
        !take_word(&text, name, sizeof name) || *skip_spaces(text))
        return;
    snprintf(label, sizeof label, "NIC%d", number);
    for (size_t i = 0; i < reader->nics; i++) {
        struct rw_nic *nic = &reader->machine->nics[i];
        if (nic->named || strcmp(nic->name, label) != 0)
            continue;
        rw_copy_printable(nic->name, sizeof nic->name, name);
        nic->named = true;
        nic->fabric = (int)rw_fabric_named(name, RW_VERBS);
    }
}

/* Blank lines and the rule under a Markdown header say nothing. */
static bool is_blank(const char *line)
{
    return !line[strspn(line, " -:")];
}

static bool read_line(struct reader *reader, const char *before, const char *line)
{
    const char *header = reader->gpus == 0 ? find_header(before, line) : NULL;
    if (header && !read_header(reader, header))
        return false;
    if (reader->machine->device_count < reader->gpus)
        return read_row(reader, line);
    read_legend(reader, line);
    return true;
}

bool rw_read_smi(rw_machine *machine, const char *text, rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer copy = {0};
    rw_buffer_add(&copy, text, strlen(text));
    if (copy.failed)
        return rw_fail_memory(error);
    clean(copy.data);
    rw_copy_text(machine->source, sizeof machine->source, "nvidia-smi");
    machine->stated_distances = true;

    struct reader reader = {.machine = machine, .line = 1, .error = error};
    const char *before = "", *end = copy.data + copy.length;
    for (const char *line = copy.data; line < end; line += strlen(line) + 1, reader.line++) {
        if (is_blank(line))
            continue;
        if (!read_line(&reader, before, line))
            return false;
        before = line;
    }
    if (reader.gpus == 0)
        return rw_fail(error, "it is not hwloc XML, NCCL XML, the output of 'rankwire topo --json' "
                              "or that of 'nvidia-smi topo -m' with its header line");
    return machine->device_count == reader.gpus || read_row(&reader, "");
}
