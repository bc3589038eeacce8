#include "store/catalog/workset.h"

#include "base/numbers.h"

#include <stdlib.h>

#define BLOCK_MIN_BYTES (32 * KIB)

static void *allocate(workset *w, size_t size)
{
    size = align_up(size, sizeof(void *));
    if (size > w->free_bytes) {
        size_t block_bytes = MAX(size, BLOCK_MIN_BYTES);
        char *block = buffer_reserve(&w->blocks, sizeof block) ? malloc(block_bytes) : NULL;
        if (!block) {
            w->failed = true;
            return NULL;
        }
        buffer_append(&w->blocks, (const void *)&block, sizeof block);
        w->free = block;
        w->free_bytes = block_bytes;
    }
    w->free += size;
    w->free_bytes -= size;
    return w->free - size;
}

slice workset_keep(workset *w, slice bytes)
{
    char *copy = bytes.size > 0 ? allocate(w, bytes.size) : NULL;
    return copy ? (slice){memcpy(copy, bytes.data, bytes.size), bytes.size} : slice_of("");
}

static int compare(const work_row *row, int64_t bucket, slice key)
{
    return row->bucket != bucket ? ORDER(row->bucket, bucket) : slice_compare(row->key, key);
}

/* Gives, for each level, the link that leads to the key's place. */
static void find_links(workset *w, int64_t bucket, slice key, work_row **links[WORKSET_LEVELS])
{
    work_row **next = w->first;
    for (size_t level = WORKSET_LEVELS; level-- > 0;) {
        while (next[level] && compare(next[level], bucket, key) < 0) {
            next = next[level]->next;
        }
        links[level] = &next[level];
    }
}

work_row *workset_seek(workset *w, int64_t bucket, slice key)
{
    work_row **links[WORKSET_LEVELS];
    find_links(w, bucket, key, links);
    return *links[0];
}

work_row *workset_row(workset *w, int64_t bucket, slice key)
{
    work_row **links[WORKSET_LEVELS];
    find_links(w, bucket, key, links);
    if (*links[0] && compare(*links[0], bucket, key) == 0) {
        return *links[0];
    }
    /* Each level has a quarter of the rows of the one below. */
    size_t levels = 1;
    for (uint64_t dice = mix64(++w->count); dice % 4 == 0 && levels < WORKSET_LEVELS; dice /= 4) {
        levels++;
    }
    slice kept = workset_keep(w, key);
    work_row *row = allocate(w, sizeof *row + levels * sizeof(work_row *));
    if (!row || w->failed) {
        return NULL;
    }
    *row = (work_row){bucket, kept};
    for (size_t level = 0; level < levels; level++) {
        row->next[level] = *links[level];
        *links[level] = row;
    }
    return row;
}

void workset_clear(workset *w)
{
    for (size_t i = 0; i < BUFFER_COUNT(w->blocks, char *); i++) {
        free(BUFFER_ITEMS(w->blocks, char *)[i]);
    }
    buffer_free(&w->blocks);
    *w = (workset){0};
}
