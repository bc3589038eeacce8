#include "feed/tokens/supply.h"

tw_status supply_item_at(supply *s, uint64_t place, uint32_t *item, tw_error *error)
{
    uint64_t found = 0;
    passes_items_at(&s->passes, place, 1, &found);
    *item = (uint32_t)found;
    return s->cache ? window_cache_hold(s->cache, &s->passes, s->passes.window, error) : TW_OK;
}

tw_status supply_look_ahead(supply *s, uint64_t position, uint64_t first, uint64_t end,
                            uint64_t next, tw_error *error)
{
    if (!s->cache || s->prefetched_end == next) {
        return TW_OK;
    }
    const share *ours = supply_share(s);
    uint64_t place = share_place(ours, s->rank, position);
    if (place < first + (end - first) / 2 || place >= end) {
        return TW_OK;
    }
    s->prefetched_end = next;
    if ((!s->repeats && next % passes_items(&s->passes) == 0) ||
        share_place(ours, s->rank, position + (end - place)) != end) {
        return TW_OK;
    }
    return window_cache_hold(s->cache, &s->passes, *passes_window_at(&s->passes, next), error);
}

tw_status supply_look_past(supply *s, uint64_t position, uint64_t place, tw_error *error)
{
    uint64_t base = align_down(place, s->items);
    const pass_window *w = passes_window_at(&s->passes, place);
    return supply_look_ahead(s, position, base + w->first, base + w->end, base + w->end, error);
}

bool supply_add_part(const supply *s, document_part doc, buffer *parts)
{
    if (s->cache && !window_cache_take(s->cache, &doc)) {
        return false;
    }
    buffer_append(parts, &doc, sizeof doc);
    if (parts->failed) {
        documents_release(doc.holder);
    }
    return true;
}

tw_status supply_fetch(supply *s, document_part *parts, size_t count, tw_reader **reader,
                       tw_error *error)
{
    if (s->cache) {
        TRY(window_cache_wait(s->cache, parts, count, error));
    }
    TRY(parts_read(parts, count, &s->corpus, reader, error));
    return parts_tokenize(parts, count, &s->corpus, error);
}
