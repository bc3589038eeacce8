/* The format "csv": a table with a header, whose cells are separated by commas, semicolons, tabs or
 * bars; plain, gzip or zstd.
 *
 * A column is of numbers or booleans if all its cells are, and else of text. An empty cell is a
 * null among numbers. "007" is text, so that an identifier keeps its zeros. */
#include "base/text.h"
#include "base/warning.h"
#include "feed/formats/names.h"
#include "feed/readers/csv_rows.h"
#include "feed/readers/inferred.h"
#include "feed/readers/stream_groups.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define NUMBER_MAX_BYTES 64
#define HEADING_MAX_BYTES 256
#define UNNAMED "Unnamed: "
#define NULL_SPELLINGS "NA;N/A;#N/A;<NA>;NULL;\\N"

static file_role role_of(const reader_ops *format, slice name)
{
    slice extension = name_extension(name_without_compression(name));
    return name_is_among(extension, slice_of("csv;tsv")) ? ROLE_DATA : ROLE_NONE;
}

/* The cell's traits. Unless it is text, `json` gets it as JSON would have it. */
static unsigned classify(slice value, char delimiter, char json[NUMBER_MAX_BYTES])
{
    value = text_trim(value);
    if (value.size == 0 || name_is_among(value, slice_of(NULL_SPELLINGS))) {
        return TRAIT_NULL;
    }
    static const struct {
        const char *spelling;
        const char *json;
        unsigned traits;
    } words[] = {{"true", "true", TRAIT_BOOL},
                 {"false", "false", TRAIT_BOOL},
                 {"nan", "NaN", TRAIT_NUMBER | TRAIT_REAL},
                 {"inf", "Infinity", TRAIT_NUMBER | TRAIT_REAL},
                 {"-inf", "-Infinity", TRAIT_NUMBER | TRAIT_REAL}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (text_matches(value, words[i].spelling)) {
            snprintf(json, NUMBER_MAX_BYTES, "%s", words[i].json);
            return words[i].traits;
        }
    }
    if (value.size + 2 > NUMBER_MAX_BYTES) {
        return TRAIT_TEXT;
    }
    char *end = json;
    if (text_skip(&value, "-")) {
        *end++ = '-';
    } else {
        text_skip(&value, "+");
    }
    for (size_t i = 0; i < value.size; i++) {
        /* Where commas separate decimals, spreadsheets separate cells with semicolons. */
        bool is_point = value.data[i] == '.' || (value.data[i] == ',' && delimiter == ';');
        end = stpcpy(end, is_point && i == 0 ? "0" : "");
        *end++ = (char)(is_point ? '.' : value.data[i]);
    }
    *end = '\0';
    unsigned traits = json_number_traits((slice){json, (size_t)(end - json)});
    return traits ? traits : TRAIT_TEXT;
}

static tw_status check_row(const csv_rows *r, size_t width, tw_error *error)
{
    if (r->filled > width) {
        return fail(error, TW_CORRUPT,
                    "line %" PRIu64 ": the row has %zu cells, but the header has %zu; a cell with "
                    "a delimiter in it needs quotes",
                    r->line, r->filled, width);
    }
    return text_is_utf8(buffer_slice(&r->text))
               ? TW_OK
               : fail(error, TW_CORRUPT,
                      "line %" PRIu64 ": this is not UTF-8; save the file in that encoding",
                      r->line);
}

/* ---- Indexing ---- */

typedef struct indexer {
    file_index *index;
    byte_stream stream;
    csv_rows rows;
    csv_dialect dialect;
    buffer header; /* as the row's `text`; empty if it has no word, as a sample may equal it */
    size_t width;
    bool is_ragged;
    value_tally *tallies;
    uint64_t *word_lines; /* for each column, the first line where it has a word; or 0 */

    group_cutter cutter;
    uint64_t group_rows;
    buffer notes;
} indexer;

/* A group's notes: the bytes to pass over, the lines before, whether the last byte of those was a
 * carriage return, the dialect, the header as it is written, and the columns' names. */
static void begin_group(indexer *n, uint64_t skipped_bytes)
{
    const uint64_t facts[] = {skipped_bytes,        n->rows.lines,
                              n->rows.after_return, (uint8_t)n->dialect.delimiter,
                              n->dialect.trims,     n->dialect.is_raw};
    n->group_rows = 0;
    buffer_clear(&n->notes);
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        buffer_put_varint(&n->notes, facts[i]);
    }
    buffer_put_slice(&n->notes, buffer_slice(&n->header));
    for (unsigned i = 0; i < n->width; i++) {
        buffer_put_slice(&n->notes, slice_of(schema_field(&n->index->schema, i)->name));
    }
}

static tw_status read_header(indexer *n, tw_error *error)
{
    TRY(csv_rows_begin(&n->rows, &n->stream, &n->dialect, error));
    n->width = n->rows.filled;
    TRY(check_row(&n->rows, n->width, error));
    for (size_t i = 0; i < n->width; i++) {
        slice heading = csv_rows_cell(&n->rows, i);
        text_skip(&heading, i == 0 ? "# " : "");
        heading = text_trim(heading);
        char json[NUMBER_MAX_BYTES];
        if (n->header.size == 0 && classify(heading, n->dialect.delimiter, json) == TRAIT_TEXT) {
            buffer_set(&n->header, buffer_slice(&n->rows.text));
        }
        /* pandas gives its index no heading, and reads that column under this name. */
        char name[HEADING_MAX_BYTES];
        if (heading.size == 0) {
            snprintf(name, sizeof name, UNNAMED "%zu", i);
        } else if (heading.size < sizeof name) {
            snprintf(name, sizeof name, "%.*s", SLICE_ARG(heading));
        } else {
            return fail(error, TW_CORRUPT,
                        "line %" PRIu64 " should name the columns, but a name "
                        "is over %d bytes long",
                        n->rows.line, HEADING_MAX_BYTES - 1);
        }
        TRY(schema_add(&n->index->schema, &(field){name}, error));
    }
    n->tallies = calloc(n->width + 1, sizeof *n->tallies);
    n->word_lines = calloc(n->width + 1, sizeof *n->word_lines);
    return n->tallies && n->word_lines && !n->header.failed ? TW_OK : fail_memory(error);
}

/* Files that `cat` has joined have the header again. */
static bool is_header(const csv_rows *r, slice header)
{
    slice text = buffer_slice(&r->text);
    text_skip(&text, "\xef\xbb\xbf");
    return r->filled > 1 && slice_equal(text, header);
}

static void choose_type(indexer *n, unsigned column)
{
    const value_tally *t = &n->tallies[column];
    field *f = schema_field(&n->index->schema, column);
    unsigned sorts = 0;
    for (size_t i = 0; i < VALUE_SORTS; i++) {
        sorts += t->counts[i] > 0;
    }
    tally_choose_type(t, f);
    if (f->kind == TW_KIND_NUMBER && n->word_lines[column] > 0 && n->index->warning.size == 0) {
        buffer_printf(&n->index->warning,
                      "the column \"%s\" is read as text, as line %" PRIu64
                      " has text in it, though most lines do not",
                      f->name, n->word_lines[column]);
    }
    if (sorts > 1 || (f->kind == TW_KIND_JSON && sorts > 0)) {
        *f = (field){f->name, TW_KIND_TEXT, .bytes = t->bytes};
    }
}

/* Spark writes no header unless it is asked to. pandas numbers columns that have no names. */
static void doubt_header(indexer *n)
{
    const char *number = NULL;
    uint64_t counted = 0;
    bool are_counted = true;
    for (unsigned i = 0; i < n->width; i++) {
        const field *f = schema_field(&n->index->schema, i);
        char json[NUMBER_MAX_BYTES];
        uint64_t value = 0;
        bool is_value = classify(slice_of(f->name), n->dialect.delimiter, json) != TRAIT_TEXT;
        if (f->kind == TW_KIND_NUMBER && !is_value &&
            !slice_starts_with(slice_of(f->name), slice_of(UNNAMED))) {
            return;
        }
        number = f->kind == TW_KIND_NUMBER && is_value && !number ? f->name : number;
        are_counted &= (text_number(slice_of(f->name), &value) && value == counted++) ||
                       (i == 0 && slice_is(slice_of(f->name), UNNAMED "0"));
    }
    if (number && !are_counted && n->index->warning.size == 0) {
        buffer_printf(&n->index->warning,
                      "its first row is taken for the header, though it has %s above other "
                      "numbers; if that row is a sample, give the file a header",
                      number);
    }
}

static tw_status index_rows(indexer *n, tw_error *error)
{
    byte_stream *s = &n->stream;
    s->notes_points = true;
    n->cutter.stream = s;
    TRY(read_header(n, error));
    begin_group(n, s->position);
    for (;;) {
        TRY(csv_rows_next_sound(&n->rows, s, error));
        if (n->rows.filled == 0) {
            break;
        }
        n->is_ragged |= csv_rows_width(&n->rows) != n->width;
        if (is_header(&n->rows, buffer_slice(&n->header))) {
            continue;
        }
        n->group_rows++;
        bool is_sound = check_row(&n->rows, n->width, NULL) == TW_OK;
        for (size_t i = 0; is_sound && i < n->width; i++) {
            slice value = csv_rows_cell(&n->rows, i);
            char json[NUMBER_MAX_BYTES];
            unsigned traits = classify(value, n->dialect.delimiter, json);
            tally_add(&n->tallies[i], traits, value.size);
            if (traits == TRAIT_TEXT && value.data[0] != '0' && n->word_lines[i] == 0) {
                n->word_lines[i] = n->rows.line;
            }
        }
        /* A plain group starts with the line end before its first row, which looks like no codec.
         */
        access_point at;
        if (group_cutter_find(&n->cutter, s->position - 1, &at)) {
            TRY(group_cutter_add(&n->cutter, n->index, n->group_rows, &n->notes, &at, error));
            begin_group(n, s->position - at.position);
        }
    }
    for (unsigned i = 0; i < n->width; i++) {
        choose_type(n, i);
    }
    doubt_header(n);
    return group_cutter_add(&n->cutter, n->index, n->group_rows, &n->notes, NULL, error);
}

/* Only the indexer's numbers and flags are left afterwards. */
static tw_status index_with(indexer *n, tw_file *file, tw_error *error)
{
    tw_status status = byte_stream_open(&n->stream, file, error);
    status = status == TW_OK ? index_rows(n, error) : status;
    byte_stream_close(&n->stream);
    csv_rows_close(&n->rows);
    buffer_free(&n->header);
    buffer_free(&n->notes);
    free(n->tallies);
    free(n->word_lines);
    return status;
}

/* Many files with tabs, such as Common Voice's and GLUE's, have a row on each line, and quotes that
 * mean nothing. */
static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    indexer n = {x};
    tw_status status = index_with(&n, request->file, error);
    if (status != TW_CORRUPT || n.dialect.delimiter != '\t' || !n.rows.stray_line ||
        n.rows.escape_line) {
        return status;
    }
    index_free(x);
    indexer raw = {x, .dialect.is_raw = true};
    tw_error failure;
    if (index_with(&raw, request->file, &failure) != TW_OK) {
        return error_copy(error, &failure);
    }
    if (raw.is_ragged) {
        return status;
    }
    warning_add(&x->warning, "its quotes are read as text, as line %" PRIu64 " has a stray one",
                n.rows.stray_line);
    return TW_OK;
}

/* Any cell is text too. */
static bool widen(field *into, const field *other)
{
    if (!inferred_widen(into, other)) {
        into->kind = TW_KIND_TEXT;
        into->origin = NULL;
    }
    return true;
}

/* ---- Reading ---- */

typedef struct group_reader {
    const group_request *request;
    byte_stream stream;
    csv_rows rows;
    csv_dialect dialect;
    slice header;
    uint64_t rows_left;
    size_t width;
    size_t places[]; /* of each wanted field among the cells; SIZE_MAX if the file lacks it */
} group_reader;

static tw_status take_row(group_reader *r, tw_error *error)
{
    do {
        TRY(csv_rows_next(&r->rows, &r->stream, error));
    } while (is_header(&r->rows, r->header));
    r->rows_left--;
    return r->rows.filled > 0 ? TW_OK
                              : fail(error, TW_CHANGED, "the file has fewer rows than it had");
}

static tw_status open_group(const group_request *request, void **state, tw_error *error)
{
    group_reader *r = *state = calloc(1, sizeof *r + request->field_count * sizeof *r->places);
    if (!r) {
        return fail_memory(error);
    }
    cursor notes = {stream_group_notes(request)};
    uint64_t skipped_bytes = cursor_varint(&notes);
    uint64_t lines = cursor_varint(&notes);
    bool after_return = cursor_varint(&notes);
    r->dialect.delimiter = (char)cursor_varint(&notes);
    r->dialect.trims = cursor_varint(&notes);
    r->dialect.is_raw = cursor_varint(&notes);
    r->header = cursor_slice(&notes);
    memset(r->places, UINT8_MAX, request->field_count * sizeof *r->places);
    for (; notes.rest.size > 0 && !notes.failed; r->width++) {
        slice name = cursor_slice(&notes);
        for (unsigned i = 0; i < request->field_count; i++) {
            r->places[i] = slice_is(name, request->fields[i].name) ? r->width : r->places[i];
        }
    }
    csv_rows_open(&r->rows, r->dialect);
    r->rows.lines = lines;
    r->rows.after_return = after_return;
    r->request = request;
    r->rows_left = request->group.rows;
    TRY(stream_group_open(&r->stream, request, error));
    TRY(byte_stream_seek(&r->stream, skipped_bytes, &(bool){0}, error));
    for (uint64_t i = 0; i < request->first; i++) {
        TRY(take_row(r, error));
    }
    return TW_OK;
}

static tw_status set_columns(const group_reader *r, rows *out, tw_error *error)
{
    TRY(check_row(&r->rows, r->width, error));
    for (unsigned i = 0; i < r->request->field_count; i++) {
        const field *f = &r->request->fields[i];
        slice value = csv_rows_cell(&r->rows, r->places[i]);
        char json[NUMBER_MAX_BYTES] = "";
        if (f->kind != TW_KIND_TEXT) {
            unsigned traits = classify(value, r->dialect.delimiter, json);
            TRY(inferred_set(out, i, f, slice_of(json), traits, error));
        } else if (r->places[i] < csv_rows_width(&r->rows)) {
            rows_set(out, i, value);
        }
    }
    return TW_OK;
}

static tw_status next_rows(void *state, rows *out, tw_error *error)
{
    group_reader *r = state;
    uint64_t span_bytes = r->request->field_count * sizeof(value_span);
    for (uint64_t bytes = 0; bytes < ROWS_USUAL_BYTES && r->rows_left > 0;) {
        tw_error fault;
        TRY(take_row(r, error));
        if (r->rows.text.size > r->request->bytes_max) {
            return fail(error, TW_NO_MEMORY, "a row of %zu bytes does not fit the memory budget",
                        r->rows.text.size);
        }
        bool is_sound = set_columns(r, out, &fault) == TW_OK;
        TRY(is_sound ? rows_end(out, error) : rows_end_bad(out, fault.message, error));
        bytes += r->rows.text.size + span_bytes;
    }
    return TW_OK;
}

static void close_group(void *state)
{
    group_reader *r = state;
    byte_stream_close(&r->stream);
    csv_rows_close(&r->rows);
    free(r);
}

const reader_ops csv_reader = {
    .name = "csv",
    .version = 3,
    .allows_empty = true,
    .cuts_groups = true,
    .role_of = role_of,
    .index = index_file,
    .widen = widen,
    .open = open_group,
    .next = next_rows,
    .close = close_group,
    .measure = stream_group_measure,
};
