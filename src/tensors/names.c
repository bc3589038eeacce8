#include "tensors/names.h"

#include "base/clock.h"

#include <stdlib.h>

#define FIRST_CAPACITY 16

typedef struct name_slot {
    const char *name; /* NULL if it is free */
    uint64_t hash;
    size_t number;
} name_slot;

/* The seed keeps a file from choosing names that collide. */
static uint64_t hash_of(const name_table *t, const char *name)
{
    uint64_t hash = t->seed;
    uint64_t word = 0;
    size_t size = strlen(name);
    for (; size >= sizeof word; size -= sizeof word, name += sizeof word) {
        memcpy(&word, name, sizeof word);
        hash = mix64(hash ^ word);
    }
    for (word = 0; size > 0; size--) {
        word = word << 8 | (uint8_t)name[size - 1];
    }
    return mix64(hash ^ word);
}

/* The name's slot, or the free one that it would take. */
static name_slot *slot_of(const name_table *t, const char *name, uint64_t hash)
{
    for (size_t at = hash;; at++) {
        name_slot *slot = &t->slots[at & (t->capacity - 1)];
        if (!slot->name || (slot->hash == hash && strcmp(slot->name, name) == 0)) {
            return slot;
        }
    }
}

size_t name_table_find(const name_table *t, const char *name)
{
    const name_slot *slot = t->count > 0 ? slot_of(t, name, hash_of(t, name)) : NULL;
    return slot && slot->name ? slot->number : NAME_ABSENT;
}

bool name_table_reserve(name_table *t, size_t count)
{
    size_t needed = (t->count + count) * 3 / 2 + 1;
    if (needed <= t->capacity) {
        return true;
    }
    name_table grown = {NULL, FIRST_CAPACITY, t->count,
                        t->capacity > 0 ? t->seed : mix64((uint64_t)monotonic_ns())};
    while (grown.capacity < needed) {
        grown.capacity *= 2;
    }
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots) {
        return false;
    }
    for (size_t i = 0; i < t->capacity; i++) {
        if (t->slots[i].name) {
            *slot_of(&grown, t->slots[i].name, t->slots[i].hash) = t->slots[i];
        }
    }
    free(t->slots);
    *t = grown;
    return true;
}

bool name_table_add(name_table *t, const char *name, size_t number)
{
    if (!name_table_reserve(t, 1)) {
        return false;
    }
    uint64_t hash = hash_of(t, name);
    *slot_of(t, name, hash) = (name_slot){name, hash, number};
    t->count++;
    return true;
}

void name_table_free(name_table *t)
{
    free(t->slots);
    *t = (name_table){0};
}
