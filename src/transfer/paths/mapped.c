/* The path `mapped`, for bytes outside the chunks that a route keeps: a span's pages are pinned
 * for one gather. */
#include "transfer/lane.h"

#include "base/io.h"
#include "base/memory.h"

#include <errno.h>

#define PINS_MAX 256

/* Below this size pinning costs more than it saves. */
#define AUTO_MIN_BYTES (4 * MIB)

/* The driver pins for one thread at a time, at the rate at which about this many cores copy. */
#define COPYING_MIN_CORES 5

typedef struct pin {
    void *mapping;
    size_t size;
} pin;

typedef struct mapped {
    buffer pins;
    uint64_t pinned_bytes;
} mapped;

/* A loader's files are never hot, as unpinning waits for the whole GPU and would stall training. */
static bool suits_file(const engine *e, const span *first)
{
    return first->file->hot && first->size >= AUTO_MIN_BYTES &&
           MIN(e->cores, e->lane_count) < COPYING_MIN_CORES;
}

static uint64_t span_bytes(const engine *e, const open_file *f)
{
    return e->lane_bytes - 2 * memory_page_bytes();
}

static tw_status pin_span(lane *l, span *s, uint64_t start, pin *p, tw_error *error)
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
    return gpu_pin(p->mapping, p->size, &s->address, error);
}

static tw_status submit(lane *l, void *state, span *s, tw_error *error)
{
    mapped *m = state;
    uint64_t start = align_down(s->offset, memory_page_bytes());
    pin p = {.size = align_up(s->offset + s->size - start, memory_page_bytes())};
    if (m->pinned_bytes + p.size > l->engine->lane_bytes ||
        BUFFER_COUNT(m->pins, pin) == PINS_MAX) {
        TRY(lane_flush(l, error));
    }
    if (!buffer_reserve(&m->pins, sizeof p)) {
        return fail_memory(error);
    }
    tw_status status = pin_span(l, s, start, &p, error);
    if (status != TW_OK) {
        io_unmap(p.mapping, p.size);
        return lane_blame(l, s->last_range, status, error);
    }
    buffer_append(&m->pins, &p, sizeof p);
    m->pinned_bytes += p.size;
    engine_count_pinned(l->engine, (int64_t)p.size);
    s->address += s->offset - start;
    return TW_OK;
}

static void release(lane *l, void *state)
{
    mapped *m = state;
    for (size_t i = 0; i < BUFFER_COUNT(m->pins, pin); i++) {
        const pin *p = &BUFFER_ITEMS(m->pins, pin)[i];
        gpu_unpin(p->mapping);
        io_unmap(p->mapping, p->size);
        engine_count_pinned(l->engine, -(int64_t)p->size);
    }
    buffer_clear(&m->pins);
    m->pinned_bytes = 0;
}

static void close_state(void *state)
{
    buffer_free(&((mapped *)state)->pins);
}

/* It cannot write, as Linux pins a file's pages only for reading. */
const path_ops mapped_path = {
    .name = "mapped",
    .id = TW_PATH_MAPPED,
    .counter = COUNT_MAPPED,
    .state_bytes = sizeof(mapped),
    .to_gpu = true,
    .needs_files = true,
    .keeps_chunks = true,
    .reads_in_gather = true,
    .gap_bytes = 256 * KIB,
    .span_bytes = span_bytes,
    .submit = submit,
    .release = release,
    .close = close_state,
    .suits_file = suits_file,
};
