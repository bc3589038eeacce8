#include "fleet/string_table.h"

#include "base/text.h"
#include "record/cell.h"

#include <stdlib.h>

const char *string_text(const string_table *t, string_id id)
{
    return id ? t->text.data + BUFFER_ITEMS(t->starts, size_t)[id - 1] : "";
}

/* With the digest beside the id, a search reads no text but the one that it finds. */
typedef struct string_slot {
    uint32_t digest;
    string_id id;
} slot;

static slot *slot_of(const string_table *t, slice text, uint32_t digest)
{
    for (size_t at = digest;; at++) {
        slot *s = &t->slots[at & (t->slot_count - 1)];
        if (!s->id || (s->digest == digest && text_matches(text, string_text(t, s->id)))) {
            return s;
        }
    }
}

static bool grow(string_table *t)
{
    string_table old = *t;
    t->slot_count = MAX(64, 2 * old.slot_count);
    t->slots = calloc(t->slot_count, sizeof(slot));
    if (!t->slots) {
        *t = old;
        return false;
    }
    for (size_t i = 0; i < old.slot_count; i++) {
        if (old.slots[i].id) {
            *slot_of(t, slice_of(""), old.slots[i].digest) = old.slots[i];
        }
    }
    free(old.slots);
    return true;
}

string_id string_find(const string_table *t, slice text)
{
    return t->slots && text.size > 0 ? slot_of(t, text, (uint32_t)cell_digest(text))->id : 0;
}

string_id string_add(string_table *t, slice text)
{
    t->failed = t->failed || (2 * (size_t)t->count >= t->slot_count && !grow(t)) ||
                !buffer_reserve(&t->text, text.size + 1) ||
                !buffer_reserve(&t->starts, sizeof(size_t));
    if (t->failed || text.size == 0) {
        return 0;
    }
    uint32_t digest = (uint32_t)cell_digest(text);
    slot *s = slot_of(t, text, digest);
    if (!s->id) {
        buffer_append(&t->starts, &t->text.size, sizeof(size_t));
        buffer_add(&t->text, text);
        buffer_add_byte(&t->text, '\0');
        *s = (slot){digest, ++t->count};
    }
    return s->id;
}

void string_free(string_table *t)
{
    buffer_free(&t->text);
    buffer_free(&t->starts);
    free(t->slots);
    *t = (string_table){0};
}
