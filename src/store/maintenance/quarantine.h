/* Going through the quarantine's rows, a page to a transaction. */
#pragma once

#include "store/catalog/quarantine.h"
#include "store/read/list.h"

/* `prefix` is QUARANTINE_OBJECTS or QUARANTINE_SEGMENTS. Without a system bucket there are none. */
static inline tw_status quarantine_list(tw_store *store, const char *prefix, page_fn *visit,
                                        void *context, tw_error *error)
{
    return list_pages_if_any(store, (url){slice_of(SYSTEM_BUCKET), slice_of(prefix)}, visit,
                             context, error);
}

tw_status quarantine_drop_obsolete(tw_store *store, tw_error *error);
tw_status quarantine_drop_all(tw_store *store, tw_error *error);
