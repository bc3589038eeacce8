#include "feed/readers/csv_rows.h"

#include "base/text.h"

#include <inttypes.h>

#define SAMPLE_BYTES (256 * KIB)
#define SAMPLE_ROWS 64

static void on_cell(void *data, size_t size, void *context)
{
    csv_rows *r = context;
    buffer_append(&r->text, data, size);
    buffer_append(&r->ends, &r->text.size, sizeof(size_t));
    buffer_add_byte(&r->text, '\0');
    r->filled = size > 0 && text_trim((slice){data, size}).size > 0 ? csv_rows_width(r) : r->filled;
}

static void on_row(int end, void *context)
{
    ((csv_rows *)context)->is_whole = true;
}

static void on_stray_quote(bool is_in_quotes, void *context)
{
    csv_rows *r = context;
    if (!r->stray_line && (is_in_quotes || r->escape_line)) {
        r->stray_line = r->line;
    }
}

static int is_space(unsigned char byte)
{
    return byte == ' ';
}

static int is_never_space(unsigned char byte)
{
    return false;
}

void csv_rows_open(csv_rows *r, csv_dialect dialect)
{
    *r = (csv_rows){0};
    csv_init(&r->parser, CSV_FEED_OPTIONS);
    /* No UTF-8 has that byte. */
    csv_set_quote(&r->parser, dialect.is_raw ? UINT8_MAX : '"');
    csv_set_delim(&r->parser, (unsigned char)dialect.delimiter);
    csv_set_space_func(&r->parser, dialect.trims ? is_space : is_never_space);
    csv_set_blk_size(&r->parser, 64 * KIB);
}

void csv_rows_close(csv_rows *r)
{
    csv_free(&r->parser);
    buffer_free(&r->text);
    buffer_free(&r->ends);
}

static bool feed(csv_rows *r, slice text)
{
    static const csv_handlers handlers = {on_cell, on_row, on_stray_quote};
    return csv_feed(&r->parser, text, &handlers, r);
}

/* Feeds libcsv up to the next line end, so that it gives at most one row. */
static tw_status feed_line(csv_rows *r, byte_stream *s, tw_error *error)
{
    size_t size = 0;
    for (bool ended = false; !ended && size < s->window.size; size++) {
        char c = s->window.data[size];
        ended = c == '\n' || c == '\r';
        r->lines += c == '\r' || (c == '\n' && !r->after_return);
        r->after_return = c == '\r';
    }
    slice line = byte_stream_take(s, size);
    bool took_all = true;
    for (const char *at; !r->escape_line && (at = memmem(line.data, line.size, "\\\"", 2));) {
        size_t before = (size_t)(at + 1 - line.data);
        took_all &= feed(r, (slice){line.data, before});
        r->escape_line = r->parser.quoted ? r->line : 0;
        line = (slice){at + 1, line.size - before};
    }
    took_all &= feed(r, line);
    return took_all && !r->text.failed && !r->ends.failed ? TW_OK : fail_memory(error);
}

static tw_status take_row(csv_rows *r, byte_stream *s, tw_error *error)
{
    buffer_clear(&r->text);
    buffer_clear(&r->ends);
    r->filled = 0;
    r->is_whole = false;
    r->line = r->lines + 1;
    for (uint64_t start = s->position; !r->is_whole;) {
        TRY(byte_stream_need(s, 1, error));
        if (s->position - start > STREAM_RECORD_MAX_BYTES) {
            return fail(error, TW_CORRUPT,
                        "line %" PRIu64 ": a row is longer than the limit of %" PRIu64
                        " MiB; a quote may not be closed",
                        r->line, STREAM_RECORD_MAX_BYTES / MIB);
        }
        if (s->window.size > 0) {
            TRY(feed_line(r, s, error));
            continue;
        }
        if (csv_fini(&r->parser, on_cell, on_row, r) != 0) {
            if (!r->stray_line && r->lines >= r->line) {
                r->stray_line = r->line;
            }
            return fail(error, TW_CORRUPT,
                        "line %" PRIu64 ": a quote is not closed, or the file is truncated",
                        r->line);
        }
        return r->text.failed || r->ends.failed ? fail_memory(error) : TW_OK;
    }
    return TW_OK;
}

tw_status csv_rows_next(csv_rows *r, byte_stream *s, tw_error *error)
{
    do {
        TRY(take_row(r, s, error));
    } while (r->filled == 0 && r->is_whole);
    return TW_OK;
}

tw_status csv_rows_next_sound(csv_rows *r, byte_stream *s, tw_error *error)
{
    tw_status status = csv_rows_next(r, s, error);
    if (r->stray_line && r->escape_line) {
        return fail(error, TW_CORRUPT,
                    "line %" PRIu64 ": a backslash escapes a quote, where CSV doubles it; in "
                    "Spark, write with option(\"escape\", '\"'), or write Parquet",
                    r->escape_line);
    }
    if (r->stray_line) {
        return fail(error, TW_CORRUPT,
                    "line %" PRIu64 ": a quote is not closed at the end of its cell; the file is "
                    "truncated, or that cell needs quotes around it and doubled ones within",
                    r->stray_line);
    }
    return status;
}

/* ---- The dialect and the header ---- */

/* How the first rows look with one delimiter. */
typedef struct trial {
    size_t width;    /* of the most rows */
    size_t agreeing; /* how many those are */
    size_t header;   /* the rows before the header */
    bool has_spaces; /* after the header's delimiters */
} trial;

static trial try_dialect(slice sample, csv_dialect dialect)
{
    size_t widths[SAMPLE_ROWS];
    bool is_title[SAMPLE_ROWS];
    bool has_spaces[SAMPLE_ROWS];
    size_t count = 0;
    csv_rows r;
    byte_stream s = {sample, .has_ended = true};
    csv_rows_open(&r, dialect);
    for (; count < SAMPLE_ROWS && csv_rows_next(&r, &s, NULL) == TW_OK && r.filled > 0; count++) {
        widths[count] = csv_rows_width(&r);
        is_title[count] = r.filled == 1 && csv_rows_width(&r) > 1;
        has_spaces[count] = slice_starts_with(csv_rows_cell(&r, 1), slice_of(" "));
    }
    csv_rows_close(&r);
    trial t = {0};
    for (size_t i = 0; i < count; i++) {
        size_t agreeing = 0;
        for (size_t k = 0; k < count; k++) {
            agreeing += widths[k] == widths[i];
        }
        if (agreeing > t.agreeing || (agreeing == t.agreeing && widths[i] > t.width)) {
            t = (trial){widths[i], agreeing};
        }
    }
    /* A header may lack the name of a first column, but a title has nothing like a row's width. */
    while (t.header + 1 < count &&
           (is_title[t.header] || widths[t.header] < MAX(t.width - 1, MIN(t.width, 2)))) {
        t.header++;
    }
    t.has_spaces = count > 0 && has_spaces[t.header];
    return t;
}

tw_status csv_rows_begin(csv_rows *r, byte_stream *s, csv_dialect *dialect, tw_error *error)
{
    TRY(byte_stream_need(s, SAMPLE_BYTES, error));
    if (slice_starts_with(s->window, slice_of("\xef\xbb\xbf"))) {
        byte_stream_take(s, 3);
    }
    slice sample = {s->window.data, MIN(s->window.size, SAMPLE_BYTES)};
    /* Decimal commas and commas in text can pass for delimiters, so the others win a tie. A table
     * of one column has its header on the first line, with no delimiter. */
    trial best = {0};
    bool is_raw = dialect->is_raw;
    *dialect = (csv_dialect){',', false, is_raw};
    for (const char *delimiter = "\t;,|"; *delimiter; delimiter++) {
        trial t = try_dialect(sample, (csv_dialect){*delimiter, false, is_raw});
        bool is_better =
            t.header != best.header ? t.header < best.header : t.agreeing > best.agreeing;
        if (t.width > 1 && (best.width == 0 || is_better)) {
            best = t;
            *dialect = (csv_dialect){*delimiter, t.has_spaces, is_raw};
        }
    }
    csv_rows_open(r, *dialect);
    for (size_t i = 0; i <= best.header; i++) {
        TRY(csv_rows_next(r, s, error));
    }
    /* Comments can have delimiters in them. "# id,label" is a header, as NumPy writes one. */
    while (csv_rows_cell(r, 0).data[0] == '#' && csv_rows_width(r) != MAX(best.width, 1)) {
        TRY(csv_rows_next(r, s, error));
    }
    return TW_OK;
}
