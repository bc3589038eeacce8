/* The format "jsonl": JSON Lines, or one array of objects; plain, gzip or zstd.
 *
 * Indexing parses every row, to count them and to find the fields' types. A plain file is cut into
 * row groups at the starts of rows. A compressed one can be cut only at an access point, which is
 * seldom at the start of a line, so such a group's notes say how many bytes to pass over first.
 *
 * A line that is no JSON object is a row all the same, a bad one, so that the rows' numbers do not
 * depend on whether the user skips bad rows. */
#include "base/text.h"
#include "feed/formats/names.h"
#include "feed/readers/inferred.h"
#include "feed/readers/json_rows.h"
#include "feed/readers/stream_groups.h"

#include <inttypes.h>
#include <stdlib.h>

/* A file that starts with so many bad rows is something else. */
#define LEADING_BAD_ROWS_MAX 1000

/* A group's notes, as varints in this order. */
typedef struct group_start {
    uint64_t skipped_bytes;
    uint64_t lines_before;
    bool is_array;
    bool has_other_encoding; /* else its rows are known to be UTF-8, and are not checked again */
} group_start;

static file_role role_of(const reader_ops *format, slice name)
{
    /* What `datasets`, the Hub and other tools keep beside the data. */
    static const char described[] = "dataset_info.json;dataset_infos.json;dataset_dict.json;"
                                    "state.json;croissant.json;dataset-metadata.json";
    if (name_is_among(name_last_part(name), slice_of(described))) {
        return ROLE_SIDE;
    }
    slice extension = name_extension(name_without_compression(name));
    return name_is_among(extension, slice_of("jsonl;json;ndjson;jsonlines")) ? ROLE_DATA
                                                                             : ROLE_NONE;
}

static tw_status fail_encoding(tw_error *error)
{
    return fail(error, TW_CORRUPT, "this is not UTF-8; save the file in that encoding");
}

/* It may point into `scratch`. */
static slice name_of_member(const json_member *m, buffer *scratch)
{
    buffer_clear(scratch);
    if (!m->name_is_escaped || !buffer_reserve(scratch, m->name.size)) {
        return m->name;
    }
    slice name = {scratch->data, json_unescape(m->name, scratch->data)};
    /* A field's name is a C string, so such a name stays as it is written. */
    return memchr(name.data, 0, name.size) ? m->name : name;
}

/* Rows mostly have their fields in one order, so the search starts past the last match. */
static unsigned find_field(const field *fields, unsigned count, slice name, unsigned *next)
{
    for (unsigned tried = 0, i = *next; tried < count; tried++, i++) {
        i = i < count ? i : 0;
        if (strncmp(fields[i].name, name.data, name.size) == 0 && !fields[i].name[name.size]) {
            *next = i + 1;
            return i;
        }
    }
    return count;
}

/* ---- Indexing ---- */

typedef struct indexer {
    file_index *index;
    json_rows rows;
    buffer members;
    buffer name;
    buffer tallies; /* a value_tally for each field */

    group_cutter cutter;
    group_start start;
    uint64_t group_rows;

    uint64_t good_rows;
    uint64_t bad_rows;
    tw_error first_fault;
} indexer;

static tw_status end_group(indexer *n, const access_point *next, tw_error *error)
{
    buffer notes = {0};
    buffer_put_varint(&notes, n->start.skipped_bytes);
    buffer_put_varint(&notes, n->start.lines_before);
    buffer_put_varint(&notes, n->start.is_array);
    buffer_put_varint(&notes, n->start.has_other_encoding);
    tw_status status = group_cutter_add(&n->cutter, n->index, n->group_rows, &notes, next, error);
    n->group_rows = 0;
    buffer_free(&notes);
    return status;
}

/* Starts a group with the latest row, if the last is large enough and reading can begin there. */
static tw_status cut_group(indexer *n, tw_error *error)
{
    uint64_t position = n->rows.line_position;
    access_point at;
    if (group_cutter_find(&n->cutter, position, &at)) {
        TRY(end_group(n, &at, error));
        n->start = (group_start){position - at.position, n->rows.line - 1, n->rows.is_array};
    }
    return TW_OK;
}

static tw_status tally_members(indexer *n, tw_error *error)
{
    schema *fields = &n->index->schema;
    unsigned next = 0;
    for (size_t i = 0; i < BUFFER_COUNT(n->members, json_member); i++) {
        const json_member *m = &BUFFER_ITEMS(n->members, json_member)[i];
        slice name = name_of_member(m, &n->name);
        unsigned count = schema_count(fields);
        unsigned number = find_field(BUFFER_ITEMS(fields->fields, field), count, name, &next);
        if (number == count) {
            char *text = strndup(name.data, name.size);
            tw_status status =
                text ? schema_add(fields, &(field){text}, error) : fail_memory(error);
            free(text);
            TRY(status);
            buffer_append(&n->tallies, &(value_tally){0}, sizeof(value_tally));
        }
        if (n->tallies.failed || n->name.failed) {
            return fail_memory(error);
        }
        tally_add(&BUFFER_ITEMS(n->tallies, value_tally)[number], m->traits, m->value.size);
    }
    return TW_OK;
}

static tw_status index_row(indexer *n, slice row, tw_error *error)
{
    tw_error fault;
    bool is_utf8 = text_is_utf8(row);
    tw_status status =
        is_utf8 ? json_record_split(row, &n->members, &fault) : fail_encoding(&fault);
    if (status == TW_OK) {
        /* Only a good row starts a group, as a bad one may look like the start of a frame. */
        TRY(cut_group(n, error));
        n->group_rows++;
        n->good_rows++;
        return tally_members(n, error);
    }
    if (status != TW_CORRUPT) {
        return error_copy(error, &fault);
    }
    n->group_rows++;
    n->start.has_other_encoding |= !is_utf8;
    if (n->bad_rows++ == 0) {
        json_rows_blame(&n->rows, &fault);
        n->first_fault = fault;
    }
    return TW_OK;
}

static tw_status index_rows(indexer *n, tw_error *error)
{
    n->rows.stream.notes_points = true;
    n->cutter.stream = &n->rows.stream;
    TRY(json_rows_begin(&n->rows, error));
    n->start = (group_start){n->rows.stream.position, .is_array = n->rows.is_array};
    while (n->good_rows > 0 || n->bad_rows < LEADING_BAD_ROWS_MAX) {
        slice row;
        TRY(json_rows_next(&n->rows, &row, error));
        if (!row.data) {
            break;
        }
        TRY(index_row(n, row, error));
    }
    if (n->good_rows == 0 && n->bad_rows > 0) {
        return fail(error, TW_CORRUPT,
                    "%s; expected one JSON object on each line, or one array of objects",
                    n->first_fault.message);
    }
    if (n->bad_rows > 0) {
        buffer_printf(&n->index->warning, "rows cannot be read (%" PRIu64 "%s %s)", n->bad_rows,
                      n->bad_rows > 1 ? ", such as" : ":", n->first_fault.message);
    }
    bool has_nested = false;
    for (unsigned i = 0; i < schema_count(&n->index->schema); i++) {
        field *f = schema_field(&n->index->schema, i);
        tally_choose_type(&BUFFER_ITEMS(n->tallies, value_tally)[i], f);
        has_nested |= f->kind == TW_KIND_JSON;
    }
    const tw_file *file = n->rows.stream.file;
    if (has_nested && n->good_rows + n->bad_rows == 1 && !n->rows.is_array &&
        file->dataset->count == 1 && slice_ends_with(slice_of(file->name), slice_of(".json"))) {
        buffer_add_text(
            &n->index->warning,
            "it is one JSON object, and so one sample; for a sample in each row, pandas "
            "needs to_json(orient=\"records\", lines=True)");
    }
    return end_group(n, NULL, error);
}

static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    indexer n = {x};
    tw_status status = byte_stream_open(&n.rows.stream, request->file, error);
    status = status == TW_OK ? index_rows(&n, error) : status;
    byte_stream_close(&n.rows.stream);
    buffer_free(&n.members);
    buffer_free(&n.name);
    buffer_free(&n.tallies);
    return status;
}

/* ---- Reading ---- */

typedef struct group_reader {
    const group_request *request;
    json_rows rows;
    uint64_t rows_left;
    bool checks_encoding;
    buffer members;
    buffer name;
    const json_member *chosen[]; /* for each column, and a last one for what is not wanted */
} group_reader;

static tw_status take_row(group_reader *r, slice *row, tw_error *error)
{
    TRY(json_rows_next(&r->rows, row, error));
    r->rows_left--;
    return row->data ? TW_OK : fail(error, TW_CHANGED, "the file has fewer rows than it had");
}

static tw_status open_group(const group_request *request, void **state, tw_error *error)
{
    group_reader *r = *state = calloc(1, sizeof *r + (request->field_count + 1) * sizeof(void *));
    if (!r) {
        return fail_memory(error);
    }
    cursor notes = {stream_group_notes(request)};
    uint64_t skipped_bytes = cursor_varint(&notes);
    r->rows.line = cursor_varint(&notes);
    r->rows.is_array = cursor_varint(&notes);
    r->checks_encoding = cursor_varint(&notes);
    r->request = request;
    r->rows_left = request->group.rows;
    TRY(stream_group_open(&r->rows.stream, request, error));
    TRY(byte_stream_seek(&r->rows.stream, skipped_bytes, &(bool){0}, error));
    for (uint64_t i = 0; i < request->first; i++) {
        TRY(take_row(r, &(slice){0}, error));
    }
    return TW_OK;
}

/* TW_CORRUPT for a bad row. */
static tw_status set_columns(group_reader *r, slice row, rows *out, tw_error *error)
{
    const field *fields = r->request->fields;
    unsigned count = r->request->field_count;
    if (r->checks_encoding && !text_is_utf8(row)) {
        return fail_encoding(error);
    }
    TRY(json_record_split(row, &r->members, error));
    memset(r->chosen, 0, count * sizeof(void *));
    unsigned next = 0;
    for (size_t i = 0; i < BUFFER_COUNT(r->members, json_member); i++) {
        /* Of two members with one name the last counts, as in Python. */
        const json_member *m = &BUFFER_ITEMS(r->members, json_member)[i];
        r->chosen[find_field(fields, count, name_of_member(m, &r->name), &next)] = m;
    }
    for (unsigned i = 0; i < count; i++) {
        const json_member *m = r->chosen[i];
        /* The column that will be most of the chunk would otherwise be copied as it grows. */
        if (m && out->count == 0 && m->value.size > row.size / 2) {
            buffer_reserve(&out->columns[i].data, ROWS_USUAL_BYTES + ROWS_USUAL_BYTES / 16);
        }
        if (m) {
            TRY(inferred_set(out, i, &fields[i], m->value, m->traits, error));
        }
    }
    return TW_OK;
}

static tw_status next_rows(void *state, rows *out, tw_error *error)
{
    group_reader *r = state;
    uint64_t span_bytes = r->request->field_count * sizeof(value_span);
    for (uint64_t bytes = 0; bytes < ROWS_USUAL_BYTES && r->rows_left > 0;) {
        slice row;
        tw_error fault;
        TRY(take_row(r, &row, error));
        if (row.size > r->request->bytes_max) {
            return fail(error, TW_NO_MEMORY, "a row of %zu bytes does not fit the memory budget",
                        row.size);
        }
        tw_status status = set_columns(r, row, out, &fault);
        if (status == TW_CORRUPT) {
            json_rows_blame(&r->rows, &fault);
            TRY(rows_end_bad(out, fault.message, error));
        } else if (status == TW_OK) {
            TRY(rows_end(out, error));
        } else {
            return error_copy(error, &fault);
        }
        bytes += row.size + span_bytes;
    }
    return TW_OK;
}

static void close_group(void *state)
{
    group_reader *r = state;
    byte_stream_close(&r->rows.stream);
    buffer_free(&r->members);
    buffer_free(&r->name);
    free(r);
}

const reader_ops jsonl_reader = {
    .name = "jsonl",
    .version = 2,
    .allows_empty = true,
    .cuts_groups = true,
    .role_of = role_of,
    .index = index_file,
    .widen = inferred_widen,
    .open = open_group,
    .next = next_rows,
    .close = close_group,
    .measure = stream_group_measure,
};
