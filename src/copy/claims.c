#include "copy/claims.h"

#include "store/format/etag.h"

#include <stdlib.h>

#define FIRST_CAPACITY 1024

/* 96 bits of the key's MD5 stand for it. */
typedef struct claim {
    uint32_t digest[3];
    uint32_t source; /* plus 1; 0 in a free place */
} claim;

static claim *place_of(claim *table, size_t capacity, const claim *wanted)
{
    size_t at = (size_t)wanted->digest[0] << 32 | wanted->digest[1];
    while (table[at % capacity].source &&
           memcmp(table[at % capacity].digest, wanted->digest, sizeof wanted->digest) != 0) {
        at++;
    }
    return &table[at % capacity];
}

static bool grow(claims *c)
{
    size_t capacity = MAX(2 * c->capacity, FIRST_CAPACITY);
    claim *table = calloc(capacity, sizeof *table);
    if (!table) {
        return false;
    }
    for (size_t i = 0; i < c->capacity; i++) {
        if (c->table[i].source) {
            *place_of(table, capacity, &c->table[i]) = c->table[i];
        }
    }
    free(c->table);
    c->table = table;
    c->capacity = capacity;
    return true;
}

tw_status claims_add(claims *c, slice key, uint32_t source, uint32_t *earlier, tw_error *error)
{
    etag md5;
    TRY(etag_of_bytes(key.data, key.size, &md5, error));
    claim wanted = {.source = source + 1};
    memcpy(wanted.digest, md5.digest, sizeof wanted.digest);
    pthread_mutex_lock(&c->mutex);
    bool has_room = 4 * c->count < 3 * c->capacity || grow(c);
    if (has_room) {
        claim *place = place_of(c->table, c->capacity, &wanted);
        *earlier = place->source - 1;
        c->count += !place->source;
        *place = place->source ? *place : wanted;
    }
    pthread_mutex_unlock(&c->mutex);
    return has_room ? TW_OK : fail_memory(error);
}

void claims_free(claims *c)
{
    free(c->table);
}
