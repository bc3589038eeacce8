#include "measure/replay/events.h"

#include "base/text.h"

/* A line ends in LF, CR or both. */
static bool take_line(event_reader *r, slice *rest, slice *line)
{
    if (r->after_cr) {
        text_skip(rest, "\n");
        r->after_cr = false;
    }
    const char *lf = memchr(rest->data, '\n', rest->size);
    size_t size = lf ? (size_t)(lf - rest->data) : rest->size;
    const char *cr = memchr(rest->data, '\r', size);
    *line = (slice){rest->data, cr ? (size_t)(cr - rest->data) : size};
    bool ended = cr || lf;
    r->after_cr = cr != NULL;
    *rest = slice_from(*rest, line->size + ended);
    if (r->data.size + r->line.size + line->size > EVENT_MAX_BYTES) {
        r->too_large = true;
        return false;
    }
    if (!ended || r->line.size > 0) {
        buffer_add(&r->line, *line);
        *line = buffer_slice(&r->line);
    }
    return ended;
}

static void take_field(event_reader *r, slice line)
{
    slice name = text_cut(&line, ':');
    text_skip(&line, " ");
    /* Older releases of llama.cpp write "error:" where "data:" belongs. */
    if (slice_is(name, "data") || slice_is(name, "error")) {
        buffer_add(&r->data, line);
        buffer_add_byte(&r->data, '\n');
    }
    r->error |= slice_is(name, "error") || (slice_is(name, "event") && slice_is(line, "error"));
}

bool events_next(event_reader *r, slice *rest, event *next)
{
    if (r->handed_out) {
        buffer_clear(&r->data);
        r->error = r->handed_out = false;
    }
    for (slice line; !r->too_large && rest->size > 0 && take_line(r, rest, &line);) {
        if (!r->begun) {
            text_skip(&line, "\xef\xbb\xbf");
            r->begun = true;
        }
        if (line.size > 0) {
            take_field(r, line);
        }
        r->too_large = r->line.failed || r->data.failed;
        buffer_clear(&r->line);
        if (line.size == 0 && (r->data.size > 0 || r->error)) {
            *next = (event){r->data.size ? (slice){r->data.data, r->data.size - 1} : slice_of(""),
                            r->error};
            r->handed_out = true;
            return true;
        }
    }
    return false;
}

void events_free(event_reader *r)
{
    buffer_free(&r->line);
    buffer_free(&r->data);
    *r = (event_reader){0};
}
