#include "feed/scan/row_cursor.h"

#include <inttypes.h>
#include <stdlib.h>

#define SKIPPED_CHUNK_ROWS 256

/* A large row lies in memory as it is read, as it is unpacked, and in its chunk. */
#define ROW_COPIES 3

static void close_format(row_cursor *c)
{
    if (c->state) {
        c->request.format->close(c->state);
        c->state = NULL;
    }
}

void row_cursor_close(row_cursor *c)
{
    rows_release(c->current);
    c->current = NULL;
    close_format(c);
    free(c->damage);
    c->damage = NULL;
}

/* Takes a format's status at the row `first`. Damage that the user wants skipped becomes TW_OK. */
static tw_status judge(row_cursor *c, tw_status status, tw_error *error)
{
    scan_table *t = c->projection->source->table;
    if (status == TW_OK || status == TW_CANCELLED) {
        return status;
    }
    if (c->file.failure.status != TW_OK) {
        return error_copy(error, &c->file.failure);
    }
    if (status == TW_CORRUPT && t->options.skip_corrupt) {
        c->damage = strdup(error->message);
        return c->damage ? TW_OK : fail_memory(error);
    }
    return table_blame(t, c->first, status, error);
}

static tw_status make_request(row_cursor *c, uint64_t row, tw_error *error)
{
    const projection *p = c->projection;
    scan_table *t = p->source->table;
    uint64_t group = table_group(t, row);
    row_cursor_close(c);
    c->first = row;
    c->end = t->group_starts[group + 1];
    c->request = (group_request){t->format,
                                 &c->file,
                                 .first = row - t->group_starts[group],
                                 .fields = BUFFER_ITEMS(p->decoded, field),
                                 .field_count = (unsigned)BUFFER_COUNT(p->decoded, field),
                                 .bytes_max = c->bytes_max};
    TRY(table_describe_group(t, group, &c->request, error));
    return file_open(&c->file, t->dataset, table_file(t, row, NULL)->object, c->file.reader,
                     c->file.stop, error);
}

tw_status row_cursor_measure(row_cursor *c, uint64_t row, host_reader *reader, interrupter stop,
                             uint64_t *bytes, tw_error *error)
{
    const scan_table *t = c->projection->source->table;
    c->file.reader = reader;
    c->file.stop = stop;
    TRY(make_request(c, row, error));
    *bytes = GROUP_USUAL_BYTES;
    if (t->format->measure && c->request.field_count > 0) {
        TRY(judge(c, t->format->measure(&c->request, bytes, error), error));
    }
    uint64_t row_bytes = 0;
    for (unsigned i = 0; i < c->request.field_count; i++) {
        row_bytes += MIN(c->request.fields[i].bytes / t->rows, c->bytes_max);
    }
    *bytes = MAX(*bytes, MIN(ROW_COPIES * row_bytes, c->bytes_max));
    return TW_OK;
}

static tw_status open_group(row_cursor *c, uint64_t row, tw_error *error)
{
    const scan_table *t = c->projection->source->table;
    TRY(make_request(c, row, error));
    return c->request.field_count > 0
               ? judge(c, t->format->open(&c->request, &c->state, error), error)
               : TW_OK;
}

static tw_status decode(row_cursor *c, rows *r, tw_error *error)
{
    TRY(c->request.format->next(c->state, r, error));
    if (r->count == 0 || r->count > c->end - c->first) {
        return fail(error, TW_CORRUPT, "the row group has %s rows than the file's index says",
                    r->count == 0 ? "fewer" : "more");
    }
    if (rows_bytes(r) > c->bytes_max) {
        return fail(error, TW_NO_MEMORY,
                    "the rows from here on take %" PRIu64
                    " MiB, which is too much for the memory budget; raise it, or read fewer fields",
                    rows_bytes(r) / MIB);
    }
    return TW_OK;
}

static tw_status new_chunk(row_cursor *c, tw_error *error)
{
    rows_release(c->current);
    c->current = rows_new(c->request.field_count);
    return c->current ? TW_OK : fail_memory(error);
}

/* Reads the chunk that starts at `first`. */
static tw_status read_chunk(row_cursor *c, tw_error *error)
{
    TRY(interrupter_check(c->file.stop, error));
    TRY(new_chunk(c, error));
    if (c->request.field_count == 0) {
        c->current->count = (uint32_t)MIN(c->end - c->first, UINT32_MAX);
        return TW_OK;
    }
    if (!c->damage) {
        TRY(judge(c, decode(c, c->current, error), error));
    }
    if (c->damage) {
        TRY(new_chunk(c, error));
        while (c->current->count < MIN(c->end - c->first, SKIPPED_CHUNK_ROWS)) {
            TRY(rows_end_bad(c->current, c->damage, error));
        }
    }
    if (c->damage || c->first + c->current->count == c->end) {
        close_format(c);
    }
    return TW_OK;
}

static tw_status seek(row_cursor *c, uint64_t row, tw_error *error)
{
    if (!row_cursor_reaches(c, row)) {
        TRY(open_group(c, row, error));
        TRY(read_chunk(c, error));
    }
    while (row >= c->first + c->current->count) {
        c->first += c->current->count;
        TRY(read_chunk(c, error));
    }
    return TW_OK;
}

tw_status row_cursor_seek(row_cursor *c, uint64_t row, host_reader *reader, interrupter stop,
                          tw_error *error)
{
    c->file.reader = reader;
    c->file.stop = stop;
    tw_error cause;
    if (seek(c, row, &cause) != TW_OK) {
        row_cursor_close(c);
        return error_copy(error, &cause);
    }
    return TW_OK;
}
