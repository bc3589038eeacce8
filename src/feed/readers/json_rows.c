#include "feed/readers/json_rows.h"

#include "base/text.h"

#include <inttypes.h>

#define UTF8_BOM "\xef\xbb\xbf"

/* An array's first item starts within this. */
#define OPENING_BYTES (4 * KIB)

static bool is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static slice skip_spaces(slice text)
{
    while (text.size > 0 && is_space(text.data[0])) {
        text = slice_from(text, 1);
    }
    return text;
}

tw_status json_rows_begin(json_rows *r, tw_error *error)
{
    byte_stream *s = &r->stream;
    TRY(byte_stream_need(s, OPENING_BYTES, error));
    slice rest = s->window;
    text_skip(&rest, UTF8_BOM);
    rest = skip_spaces(rest);
    if (text_skip(&rest, "[")) {
        rest = skip_spaces(rest);
        r->is_array = rest.size > 0 && (rest.data[0] == '{' || rest.data[0] == ']');
    }
    byte_stream_take(s, r->is_array ? s->window.size - rest.size : 0);
    return TW_OK;
}

static tw_status next_line(json_rows *r, slice *row, tw_error *error)
{
    byte_stream *s = &r->stream;
    do {
        while (s->window.size > 0 && s->window.data[0] == '\n') {
            byte_stream_take(s, 1);
            r->line++;
        }
        r->line++;
        r->line_position = s->position;
        tw_status status = byte_stream_line(s, row, error);
        if (status != TW_OK) {
            json_rows_blame(r, error);
            return status;
        }
        if (row->size == 0) {
            *row = (slice){0};
            return TW_OK;
        }
        /* Files that `cat` has joined have one at the start of any line. */
        if (row->data[0] != '{') {
            text_skip(row, UTF8_BOM);
        }
        while (row->size > 0 && is_space(row->data[row->size - 1])) {
            row->size--;
        }
    } while (row->size == 0);
    return TW_OK;
}

/* Where a search for an item's end has got to. */
typedef struct item_search {
    size_t at;
    uint64_t depth;
    bool in_string;
} item_search;

/* Stops at the ',' or ']' that ends the item, or returns false past the text's end. */
static bool find_item_end(slice text, item_search *search)
{
    item_search s = *search;
    for (; s.at < text.size; s.at++) {
        char c = text.data[s.at];
        if (s.in_string) {
            s.at += c == '\\';
            s.in_string = c != '"';
        } else if (s.depth == 0 && (c == ',' || c == ']')) {
            break;
        } else {
            s.in_string = c == '"';
            s.depth += c == '{' || c == '[';
            s.depth -= s.depth > 0 && (c == '}' || c == ']');
        }
    }
    *search = s;
    return s.at < text.size;
}

static tw_status check_nothing_follows(byte_stream *s, tw_error *error)
{
    while (skip_spaces(s->window).size == 0) {
        if (s->has_ended) {
            return TW_OK;
        }
        byte_stream_take(s, s->window.size);
        TRY(byte_stream_extend(s, error));
    }
    return fail(error, TW_CORRUPT,
                "more follows the file's first JSON array; expected one array of objects, or one "
                "object on each line");
}

static tw_status next_item(json_rows *r, slice *row, tw_error *error)
{
    byte_stream *s = &r->stream;
    *row = (slice){0};
    while (!r->is_closed) {
        item_search search = {0};
        while (!find_item_end(s->window, &search)) {
            if (s->has_ended) {
                return fail(error, TW_CORRUPT,
                            "the file is truncated: its JSON array does not end");
            }
            if (s->window.size > STREAM_RECORD_MAX_BYTES) {
                return fail(error, TW_CORRUPT, "a row is longer than the limit of %" PRIu64 " MiB",
                            STREAM_RECORD_MAX_BYTES / MIB);
            }
            TRY(byte_stream_extend(s, error));
        }
        r->line_position = s->position;
        slice item = skip_spaces(byte_stream_take(s, search.at));
        r->is_closed = byte_stream_take(s, 1).data[0] == ']';
        if (item.size > 0) {
            *row = item;
            return TW_OK;
        }
    }
    return check_nothing_follows(s, error);
}

tw_status json_rows_next(json_rows *r, slice *row, tw_error *error)
{
    return r->is_array ? next_item(r, row, error) : next_line(r, row, error);
}

void json_rows_blame(const json_rows *r, tw_error *error)
{
    if (!r->is_array) {
        error_prefix(error, "line %" PRIu64, r->line);
    }
}
