#include "fleet/warnings.h"

#include <inttypes.h>
#include <stdarg.h>

void fleet_warn(fleet *f, const char *kind, const char *what, const char *place, ...)
{
    f->warning_index = f->warning_index ? f->warning_index : json_object();
    const json_t *known = json_object_get(f->warning_index, what);
    size_t index = known ? (size_t)json_integer_value(known) : BUFFER_COUNT(f->warnings, warning);
    if (!known) {
        warning first = {kind, pool_text(&f->pool, what)};
        LIST_ADD(f->warnings, first);
        json_object_set_new_nocheck(f->warning_index, what, json_integer((json_int_t)index));
    }
    if (f->warnings.failed) {
        return;
    }
    warning *w = &BUFFER_ITEMS(f->warnings, warning)[index];
    if (w->count++ < WARNING_PLACES_MAX) {
        char text[1024];
        va_list arguments;
        va_start(arguments, place);
        vsnprintf(text, sizeof text, place, arguments);
        va_end(arguments);
        w->places[w->count - 1] = pool_text(&f->pool, text);
    }
}

void fleet_warn_here(fleet *f, const char *kind, const char *what)
{
    fleet_warn(f, kind, what, "%s, line %" PRIu64, f->source, f->line);
}

void fleet_warn_unread(fleet *f, const char *kind, const char *what)
{
    f->unread++;
    fleet_warn_here(f, kind, what);
}

buffer fleet_warnings(fleet *f)
{
    FOR_EACH (warning, w, f->warnings) {
        w->message = pool_printf(&f->pool, "%s: %zu (%s%s)", w->what, w->count,
                                 w->count > 1 ? "the first: " : "", w->places[0]);
    }
    return f->warnings;
}
