#include "source/paged.h"

#include "base/fork.h"
#include "base/interrupt.h"

#include <stdlib.h>

#define FILLER_POLL_NS (NS_PER_MS / 4)
#define STEP_BYTES (64 * MANIFEST_PAGE_BYTES)

/* A page fault maps 64 KiB. */
#define TOUCHES_MAX 256

paged *paged_new(page_origin origin)
{
    paged *p = calloc(1, sizeof *p);
    if (!p) {
        origin.close(origin.context);
        return NULL;
    }
    p->origin = origin;
    p->references = 1;
    return p;
}

paged *paged_retain(paged *p)
{
    p->references++;
    return p;
}

void paged_release(paged *p)
{
    if (p && --p->references == 0) {
        p->origin.close(p->origin.context);
        manifest_close(&p->manifest);
        free(p);
    }
}

/* Not a mutex: the wait can be long, and a fork may leave the holder behind. */
static tw_status become_filler(paged *p, tw_error *error)
{
    unsigned own = fork_generation() + 1;
    while (atomic_exchange(&p->filler, own) == own) {
        TRY(interrupt_pause(FILLER_POLL_NS, error));
    }
    return TW_OK;
}

tw_status paged_fill(paged *p, buffer *missing, tw_error *error)
{
    tw_status status = missing->failed ? fail_memory(error) : TW_OK;
    if (status == TW_OK && missing->size > 0 && (status = become_filler(p, error)) == TW_OK) {
        status = p->origin.fill(p->origin.context, &p->manifest, missing, error);
        p->filler = 0;
    }
    buffer_free(missing);
    return status;
}

tw_status paged_need(paged *p, uint64_t offset, uint64_t size, tw_error *error)
{
    uint64_t body_bytes = p->manifest.header.body_bytes;
    if (offset > body_bytes || size > body_bytes - offset) {
        return fail_damaged_manifest(error);
    }
    for (uint64_t at = 0; at < size; at += STEP_BYTES) {
        buffer missing = {0};
        manifest_want(&p->manifest, offset + at, MIN(size - at, STEP_BYTES), &missing);
        TRY(paged_fill(p, &missing, error));
    }
    return TW_OK;
}

slice paged_array(const paged *p, cursor *root, size_t item_bytes)
{
    uint64_t offset = cursor_varint(root);
    uint64_t count = cursor_varint(root);
    uint64_t end = p->manifest.header.root;
    root->failed |= offset > end || offset % 8 != 0 || count > (end - offset) / item_bytes;
    return root->failed ? (slice){p->manifest.body, 0}
                        : (slice){p->manifest.body + offset, count * item_bytes};
}

void paged_write_array(manifest_writer *w, slice array, size_t item_bytes, buffer *root)
{
    buffer_put_varint(root, manifest_align(w));
    buffer_put_varint(root, array.size / item_bytes);
    manifest_write(w, array.data, array.size);
}

void paged_touch(paged *p)
{
    if (paged_is_huge(p) && ++p->touches % TOUCHES_MAX == 0) {
        manifest_map_again(&p->manifest);
    }
}
