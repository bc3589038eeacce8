#include "record/read.h"

#include "record/cell.h"

#include <errno.h>
#include <inttypes.h>

#define CHUNK_BYTES (256 * KIB)
#define HEALTH "\"health\":"

typedef struct reader {
    record_fn *visit;
    void *context;
    buffer text;
    node_parser parser;
    uint64_t line; /* the last that was taken */
    uint64_t records;
    uint64_t first_damaged;
} reader;

static bool follows_bulky_name(slice before)
{
    static const slice names[] = {SLICE("\"samples\":"), SLICE("\"details\":"),
                                  SLICE("\"notes\":")};
    before = trim_spaces(before);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (slice_ends_with(before, names[i])) {
            return true;
        }
    }
    return false;
}

/* Most of a record is raw values that nothing here needs, and that the parser is spared. Returns
 * the new size. A line that is cut off stays so, as its brackets do not close. */
static size_t empty_bulky_members(char *text, size_t size)
{
    static const int8_t steps[256] = {['{'] = 1, ['['] = 1, ['}'] = -1, [']'] = -1, ['"'] = 2};
    size_t kept = 0;
    size_t from = 0; /* of the bytes that are to be kept, and have not moved yet */
    bool skipping = false;
    size_t health = 0; /* where that member of `details` starts, while it is open */
    bool has_health = false;
    for (size_t i = 0, depth = 0; i < size; i++) {
        int8_t step = steps[(uint8_t)text[i]];
        if (step == 0) {
            continue;
        }
        if (step == 2) {
            while (++i < size && text[i] != '"') {
                if (text[i] == '\\') {
                    i++;
                }
            }
        } else if (step > 0 && ++depth == 2 && follows_bulky_name((slice){text + from, i - from})) {
            memmove(text + kept, text + from, i + 1 - from);
            kept += i + 1 - from;
            from = i + 1;
            skipping = true;
            has_health = false;
        } else if (step > 0 && depth == 3 && skipping && !has_health) {
            slice before = trim_spaces((slice){text + from, i - from});
            has_health = slice_ends_with(before, slice_of(HEALTH));
            health = has_health ? (size_t)(before.data - text) + before.size - strlen(HEALTH) : 0;
        } else if (step < 0 && --depth == 2 && health) {
            memmove(text + kept, text + health, i + 1 - health);
            kept += i + 1 - health;
            from = i + 1;
            health = 0;
        } else if (step < 0 && depth == 1 && skipping) {
            from = i;
            skipping = false;
        }
    }
    memmove(text + kept, text + from, size - from);
    return kept + size - from;
}

static tw_status take_line(reader *r, char *text, size_t size, tw_error *error)
{
    r->line++;
    if (trim_spaces((slice){text, size}).size == 0) {
        return TW_OK;
    }
    const node *record = nodes_parse(&r->parser, text, empty_bulky_members(text, size));
    if (r->parser.tokens.failed || r->parser.nodes.failed) {
        return fail_memory(error);
    }
    double version = node_number(node_member(record, "tensorwell_record"));
    if (record && !(version >= 1)) {
        return fail(error, TW_INVALID, "this is JSON, but no record of mark, replay or doctor");
    }
    if (version > RECORD_VERSION) {
        return fail(error, TW_UNSUPPORTED,
                    "the record has format %g, and this Tensorwell reads format %d; upgrade it",
                    version, RECORD_VERSION);
    }
    r->records += record != NULL;
    r->first_damaged = r->first_damaged || record ? r->first_damaged : r->line;
    return r->visit(r->context, record, r->line, error);
}

/* Takes the whole lines off the text. */
static tw_status take_lines(reader *r, bool ended, tw_error *error)
{
    size_t used = 0;
    while (used < r->text.size) {
        char *start = r->text.data + used;
        const char *end = memchr(start, '\n', r->text.size - used);
        if (!end && !ended) {
            break;
        }
        size_t size = end ? (size_t)(end - start) : r->text.size - used;
        TRY(take_line(r, start, size, error));
        used += size + (end != NULL);
    }
    r->text.size -= used;
    memmove(r->text.data, r->text.data + used, r->text.size);
    return TW_OK;
}

static tw_status read_all(reader *r, FILE *file, tw_error *error)
{
    for (bool ended = false; !ended;) {
        if (r->text.size >= RECORD_LINE_MAX_BYTES) {
            r->line++;
            return fail(error, TW_INVALID, "the line is over %d MiB long",
                        (int)(RECORD_LINE_MAX_BYTES / MIB));
        }
        size_t wanted = MIN(MAX(CHUNK_BYTES, r->text.size), RECORD_LINE_MAX_BYTES - r->text.size);
        if (!buffer_reserve(&r->text, wanted)) {
            return fail_memory(error);
        }
        size_t got = fread(r->text.data + r->text.size, 1, wanted, file);
        if (ferror(file)) {
            return fail_errno(error, errno, "cannot read on");
        }
        r->text.size += got;
        ended = got < wanted;
        TRY(take_lines(r, ended, error));
    }
    /* One line alone may be what a killed writer left. */
    if (r->records == 0 && r->first_damaged > 0 && r->line > 1) {
        r->line = r->first_damaged;
        return fail(error, TW_INVALID, "expected JSON in UTF-8, a whole record on each line");
    }
    return TW_OK;
}

tw_status records_read(FILE *file, const char *name, record_fn *visit, void *context,
                       tw_error *error)
{
    reader r = {visit, context};
    tw_status status = read_all(&r, file, error);
    if (status != TW_OK) {
        error_prefix(error, "%s, line %" PRIu64, name, r.line);
    }
    buffer_free(&r.text);
    nodes_free(&r.parser);
    return status;
}
