#include "store/maintenance/punch.h"

#include "base/io.h"
#include "base/numbers.h"
#include "store/locks.h"
#include "store/read/list.h"
#include "store/segments.h"

#include <stdlib.h>

typedef struct punch {
    const buffer *ids;
    task *task;
    buffer *kept; /* for each id, the file_spans that must stay */
} punch;

static tw_status keep_page(void *context, page *p, tw_error *error)
{
    const punch *job = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        slice extents = o->extents;
        for (extent e; extent_next(&extents, &e);) {
            const uint32_t *id = SEGMENT_FIND(*job->ids, uint32_t, e.segment);
            if (id) {
                file_span span = {e.offset, e.size + extent_table_bytes(e.size)};
                buffer_append(&job->kept[id - BUFFER_ITEMS(*job->ids, uint32_t)], &span,
                              sizeof span);
            }
        }
    }
    return task_check(job->task, error);
}

static int compare_spans(const void *a, const void *b)
{
    return ORDER(((const file_span *)a)->offset, ((const file_span *)b)->offset);
}

static void punch_gaps(int fd, buffer *kept)
{
    size_t count = BUFFER_COUNT(*kept, file_span);
    qsort(kept->data, count, sizeof(file_span), compare_spans);
    uint64_t free_from = 0;
    for (size_t i = 0; i < count; i++) {
        file_span span = BUFFER_ITEMS(*kept, file_span)[i];
        uint64_t free_to = align_down(span.offset, DIRECT_ALIGN);
        if (free_to > free_from) {
            io_discard(fd, free_from, free_to - free_from);
        }
        free_from = MAX(free_from, align_up(span.offset + span.size, DIRECT_ALIGN));
    }
}

static tw_status punch_segment(const tw_store *store, uint32_t id, buffer *kept,
                               uint64_t *freed_bytes, tw_error *error)
{
    TRY(segment_description_spans(store, id, kept, error));
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    int fd = -1;
    struct stat before = {0};
    int code = io_open(store->folder_fd, path, O_WRONLY, &fd);
    code = code ? code : io_stat(fd, &before);
    buffer_append(kept, &(file_span){(uint64_t)before.st_size, 0}, sizeof(file_span));
    code = kept->failed ? ENOMEM : code;
    if (code == 0) {
        struct stat after = before;
        punch_gaps(fd, kept);
        code = io_stat(fd, &after);
        *freed_bytes += (uint64_t)MAX(before.st_blocks - after.st_blocks, 0) * 512;
    }
    io_close(&fd);
    return code ? fail_errno(error, code, "cannot free space in %s/%s", store->folder, path)
                : TW_OK;
}

static tw_status punch_all(tw_store *store, punch *job, uint64_t *freed_bytes, tw_error *error)
{
    TRY(list_all_pages(store, keep_page, job, error));
    for (size_t i = 0; i < BUFFER_COUNT(*job->ids, uint32_t); i++) {
        tw_error cause;
        uint32_t id = BUFFER_ITEMS(*job->ids, uint32_t)[i];
        if (punch_segment(store, id, &job->kept[i], freed_bytes, &cause) != TW_OK) {
            task_problem(job->task, &cause);
        }
        TRY(task_check(job->task, error));
    }
    return TW_OK;
}

tw_status punch_segments(tw_store *store, const buffer *ids, task *t, bool *done,
                         uint64_t *freed_bytes, tw_error *error)
{
    size_t count = BUFFER_COUNT(*ids, uint32_t);
    punch job = {ids, t, calloc(count, sizeof(buffer))};
    if (!job.kept) {
        return fail_memory(error);
    }
    /* Those who open the store meanwhile wait for this lock. */
    tw_status status = lock_exclusive(store->locks_fd, LOCK_RECOVER, error);
    *done = status == TW_OK && !lock_is_held(store->locks_fd, LOCK_OPEN);
    if (*done) {
        status = punch_all(store, &job, freed_bytes, error);
    }
    lock_release(store->locks_fd, LOCK_RECOVER, 1);
    for (size_t i = 0; i < count; i++) {
        buffer_free(&job.kept[i]);
    }
    free(job.kept);
    return status;
}
