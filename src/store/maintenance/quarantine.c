#include "store/maintenance/quarantine.h"

typedef struct dropping {
    tw_store *store;
    bool only_obsolete;
    const page *page;
} dropping;

static tw_status drop_rows(void *context, catalog *c, tw_error *error)
{
    const dropping *job = context;
    for (size_t i = 0; i < job->page->count; i++) {
        TRY(quarantine_drop(c, &job->page->objects[i], job->only_obsolete, error));
    }
    return TW_OK;
}

static tw_status drop_page(void *context, page *p, tw_error *error)
{
    dropping *job = context;
    job->page = p;
    return store_change(job->store, drop_rows, job, error);
}

tw_status quarantine_drop_obsolete(tw_store *store, tw_error *error)
{
    return quarantine_list(store, QUARANTINE_OBJECTS, drop_page, &(dropping){store, true}, error);
}

tw_status quarantine_drop_all(tw_store *store, tw_error *error)
{
    TRY(quarantine_list(store, QUARANTINE_OBJECTS, drop_page, &(dropping){store}, error));
    return quarantine_list(store, QUARANTINE_SEGMENTS, drop_page, &(dropping){store}, error);
}
