#include "copy/places.h"

#include "source/source.h"

extern const place_ops folder_place, store_place, s3_place;

static tw_status describe_any(copier *c, item *it, tw_error *error)
{
    return dataset_origin(c->input.dataset, it->number, &it->origin, error);
}

const place_ops *place_kind(const char *address)
{
    static const place_ops *const kinds[] = {&folder_place, &store_place, &s3_place};
    static const place_ops only_read = {.describe = describe_any};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i]->prefix, source_of(address)->prefix) == 0) {
            return kinds[i];
        }
    }
    return &only_read;
}

tw_status place_open(place *p, bool creates, tw_error *error)
{
    p->ops = place_kind(p->address);
    TRY(p->ops->open ? p->ops->open(p, creates, error) : TW_OK);
    return p->root.failed ? fail_memory(error) : TW_OK;
}

void place_close(place *p)
{
    if (p->state) {
        p->ops->close(p);
    }
    buffer_free(&p->root);
    p->state = NULL;
}
