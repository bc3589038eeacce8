/* The path `mapped`, for bytes outside the chunks that a route keeps: a span's pages are pinned
 * for one gather. */
#include "transfer/lane.h"

#include "base/io.h"
#include "base/memory.h"

#include <errno.h>

#define PINS_MAX 256

typedef struct pin {
    void *mapping;
    size_t size;
} pin;

static uint64_t span_bytes(const engine *e)
{
    return e->lane_bytes - 2 * memory_page_bytes();
}

static tw_status pin_span(lane *l, const span *s, uint64_t start, pin *p, uint64_t *address,
                          tw_error *error)
{
    const dataset *d = l->route->dataset;
    struct stat info;
    int code = io_stat(s->file->fd, &info);
    if (code == 0 && (uint64_t)info.st_size < s->offset + s->size) {
        return d->ops->fail_file(d, s->file->file, true, error);
    }
    if (code != 0 || (code = io_map(s->file->fd, start, p->size, &p->mapping)) != 0) {
        return fail(error, TW_UNSUPPORTED, "the path `mapped` cannot run: cannot map the file: %s",
                    strerrordesc_np(code));
    }
    code = io_populate(p->mapping, p->size);
    if (code != 0) {
        /* EFAULT stands for the SIGBUS that touching the pages would raise. */
        return fail_errno(error, code == EFAULT ? EIO : code, "cannot read");
    }
    return gpu_pin(p->mapping, p->size, address, error);
}

static tw_status fetch(lane *l, const span *s, uint64_t *address, counter *counted, tw_error *error)
{
    uint64_t start = align_down(s->offset, memory_page_bytes());
    pin p = {.size = align_up(s->offset + s->size - start, memory_page_bytes())};
    if (l->pinned_bytes + p.size > l->engine->lane_bytes ||
        BUFFER_COUNT(l->pins, pin) == PINS_MAX) {
        TRY(lane_flush(l, error));
    }
    if (!buffer_reserve(&l->pins, sizeof p)) {
        return fail_memory(error);
    }
    tw_status status = pin_span(l, s, start, &p, address, error);
    if (status != TW_OK) {
        io_unmap(p.mapping, p.size);
        return lane_blame(l, s->last_range, status, error);
    }
    buffer_append(&l->pins, &p, sizeof p);
    l->pinned_bytes += p.size;
    engine_count_pinned(l->engine, (int64_t)p.size);
    *address += s->offset - start;
    *counted = COUNT_MAPPED;
    return TW_OK;
}

const path_ops mapped_path = {TW_PATH_MAPPED, 256 * KIB, span_bytes, fetch};

void mapped_release(lane *l)
{
    for (size_t i = 0; i < BUFFER_COUNT(l->pins, pin); i++) {
        const pin *p = &BUFFER_ITEMS(l->pins, pin)[i];
        gpu_unpin(p->mapping);
        io_unmap(p->mapping, p->size);
        engine_count_pinned(l->engine, -(int64_t)p->size);
    }
    buffer_clear(&l->pins);
    l->pinned_bytes = 0;
}
