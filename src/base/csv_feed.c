#include "base/csv_feed.h"

bool csv_feed(struct csv_parser *parser, slice text, const csv_handlers *on, void *context)
{
    for (;;) {
        size_t taken = csv_parse(parser, text.data, text.size, on->cell, on->row, context);
        if (taken == text.size || csv_error(parser) != CSV_EPARSE) {
            return taken == text.size;
        }
        on->stray_quote(parser->quoted, context);
        csv_set_opts(parser, CSV_REPALL_NL);
        taken += csv_parse(parser, text.data + taken, 1, on->cell, on->row, context);
        csv_set_opts(parser, CSV_FEED_OPTIONS);
        text = slice_from(text, taken);
    }
}
