#include "workload.h"

#include "disk.h"
#include "store/maintenance/compact.h"
#include "store/maintenance/prune.h"
#include "store/read/reader.h"
#include "store/write/changes.h"
#include "store/write/spool.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define STEPS 30

/* All that a process holds. */
static struct {
    tw_store *store;
    tw_writer *writer;
    tw_transfer *transfer;
    transaction transaction;
    spool spool;
} held;

static uint64_t chance;
static tw_error why;

tw_status open_small_store(const char *folder, tw_store **store, tw_error *error)
{
    TRY(tw_store_open(folder, &(tw_store_options){sizeof(tw_store_options), true, true}, store,
                      error));
    (*store)->segment_bytes = 2 * BLOCK_BYTES;
    return TW_OK;
}

static tw_status start(void)
{
    TRY(open_small_store(LIVE STORE_FOLDER, &held.store, &why));
    held.transaction = (transaction){held.store, .locks_fd = -1};
    held.spool = (spool){held.store, PTHREAD_MUTEX_INITIALIZER};
    tw_transfer_options options = {sizeof options, LIVE STORE_FOLDER};
    return tw_transfer_open(&options, &held.transfer, &why);
}

static void stop(void)
{
    tw_writer_close(held.writer);
    tw_transfer_close(held.transfer);
    if (held.store) {
        transaction_close(&held.transaction);
        spool_seal(&held.spool);
    }
    tw_store_close(held.store);
    memset(&held, 0, sizeof held);
    disk_fault.dead = false;
}

static slice invent(attempt *a, size_t key)
{
    static const size_t bounds[] = {1, 100, 3000, 3000, 9000, 9000, 9000, 3 * BLOCK_BYTES};
    size_t size = draw(&chance, bounds[draw(&chance, COUNT_OF(bounds))]);
    value *v = &a->values[key];
    a->touches[key] = v->present = true;
    for (buffer_clear(&v->bytes); v->bytes.size <= size;) {
        buffer_append(&v->bytes, &(uint64_t){draw(&chance, UINT64_MAX)}, sizeof(uint64_t));
    }
    v->bytes.size = size;
    return buffer_slice(&v->bytes);
}

static const char *address_of(size_t key)
{
    static char text[64];
    snprintf(text, sizeof text, key < FIRST_FILE ? "tw://data/%zu" : LIVE FILES_FOLDER "/%zu", key);
    return text;
}

static slice key_of(size_t key)
{
    return slice_of(basename(address_of(key)));
}

/* ---- The steps ---- */

static tw_status put_and_delete(attempt *a)
{
    TRY(held.writer ? TW_OK : tw_writer_open(held.store, &held.writer, &why));
    size_t first = draw(&chance, OBJECT_KEYS);
    for (size_t key = first, end = first + 1 + draw(&chance, 3); key < MIN(end, OBJECT_KEYS);
         key++) {
        a->touches[key] = true;
        slice data = draw(&chance, 3) ? invent(a, key) : (slice){0};
        TRY(data.data ? tw_put(held.writer, address_of(key), data.data, data.size, &why)
                      : tw_delete(held.writer, address_of(key), &why));
    }
    return tw_commit(held.writer, &why);
}

/* As a checkpoint's file is written, to the store or to a folder. */
static tw_status save(attempt *a)
{
    size_t key = draw(&chance, 2) ? draw(&chance, OBJECT_KEYS) : FIRST_FILE + draw(&chance, 2);
    slice data = invent(a, key);
    return tw_write(held.transfer, address_of(key), &(tw_range){0, data.size, (void *)data.data}, 1,
                    &why);
}

static url name_of(size_t key)
{
    return (url){slice_of(key < FIRST_PART ? "data" : SYSTEM_BUCKET), key_of(key)};
}

typedef struct upload {
    size_t key;
    slice data; /* to append, or none if it is spooled */
    spooled spooled;
    attempt *attempt;
} upload;

static tw_status put_upload(void *context, transaction *t, tw_error *error)
{
    upload *u = context;
    if (u->data.data) {
        TRY(transaction_append(t, u->data, &u->spooled.extents, error));
    }
    return transaction_put(t, name_of(u->key), buffer_slice(&u->spooled.extents),
                           &(object_facts){0}, error);
}

/* As the server takes an object or a part: through the spool, or within the transaction. */
static tw_status receive(attempt *a)
{
    size_t key = draw(&chance, 3) ? FIRST_PART + draw(&chance, 2) : draw(&chance, OBJECT_KEYS);
    slice data = invent(a, key);
    bool spools = data.size > 0 && draw(&chance, 2);
    upload u = {key, spools ? (slice){0} : data, {&held.spool, data.size}};
    tw_status status = spools ? spooled_write(&u.spooled, data, &why) : TW_OK;
    bool kept = status == TW_OK;
    if (kept) {
        status = transaction_commit(&held.transaction, data.size + 1, put_upload, &u, &why);
        kept = held.transaction.runs > 0;
    }
    spooled_close(&u.spooled, !kept);
    return status;
}

static tw_status append_bytes(void *context, slice bytes, tw_error *error)
{
    buffer_add(context, bytes);
    return TW_OK;
}

static tw_status join_parts(void *context, transaction *t, tw_error *error)
{
    upload *u = context;
    attempt *a = u->attempt;
    a->touches[u->key] = a->values[u->key].present = true;
    for (size_t key = FIRST_PART; key < FIRST_FILE; key++) {
        object part;
        TRY(catalog_find_url(t->catalog, name_of(key), &part, &a->touches[key], error));
        if (a->touches[key]) {
            buffer_add(&u->spooled.extents, part.extents);
            TRY(read_extents(held.store, part.extents, &a->values[u->key].bytes, error));
            TRY(transaction_delete(t, name_of(key), error));
        }
    }
    return put_upload(u, t, error);
}

/* As the server completes an upload. */
static tw_status complete(attempt *a)
{
    upload u = {draw(&chance, OBJECT_KEYS), .attempt = a};
    tw_status status = transaction_commit(&held.transaction, 1, join_parts, &u, &why);
    buffer_free(&u.spooled.extents);
    return status;
}

static tw_status compact(attempt *a)
{
    if (draw(&chance, 2)) {
        spool_seal(&held.spool);
        transaction_seal(&held.transaction);
    }
    return store_compact(held.store, COMPACT_THOROUGH_PERCENT, &(task){0}, &(compact_result){0},
                         &why);
}

/* As a checkpoint's `keep=` does. The sweep may come only with a later prune. */
static tw_status prune(attempt *a)
{
    size_t key = draw(&chance, OBJECT_KEYS);
    a->touches[key] = true;
    TRY(store_prune(held.store, address_of(key), &why));
    return draw(&chance, 3) ? store_sweep(LIVE STORE_FOLDER, &why) : TW_OK;
}

static tw_status restart(attempt *a)
{
    stop();
    return start();
}

tw_status read_extents(const tw_store *store, slice extents, buffer *bytes, tw_error *error)
{
    reader r = {.store = store};
    tw_status status = TW_OK;
    for (extent e; status == TW_OK && extent_next(&extents, &e);) {
        status = e.size > 0 ? reader_read(&r, &e, append_bytes, bytes, error) : TW_OK;
    }
    reader_close(&r);
    return status;
}

void workload_run(uint64_t seed)
{
    static tw_status (*const steps[])(attempt *) = {
        put_and_delete, put_and_delete, put_and_delete, save,    save,  receive, receive,
        complete,       compact,        compact,        restart, prune, prune,
    };
    static const int codes[] = {0, 0, EIO, ENOSPC};
    chance = mix64(seed);
    /* Half of the seeds never prune, among them those that CMakeLists.txt picks for their faults.
     */
    size_t step_count = COUNT_OF(steps) - (seed & 4 ? 0 : 2);
    bool running = false;
    for (int i = 0; i < STEPS; i++) {
        bool faulty = seed % 2 == 1 && draw(&chance, 3) == 0;
        disk_fault.calls_left = faulty ? 1 + (unsigned)draw(&chance, 4U << draw(&chance, 4)) : 0;
        disk_fault.code = codes[draw(&chance, COUNT_OF(codes))];
        __typeof__(restart) *step = running ? steps[draw(&chance, step_count)] : restart;
        tw_status status = step(model_begin());
        model_end(status == TW_OK && !disk_fault.dead);
        if (status != TW_OK && (!faulty || disk_fault.calls_left > 0)) {
            printf("FAILED: seed %zu, step %d, with no fault: %s\n", seed, i, why.message);
            exit(1);
        }
        running = !disk_fault.dead && (status == TW_OK || step != restart);
        disk_fault.calls_left = 0;
        if (!running) {
            stop();
        } else if (status != TW_OK) {
            tw_writer_close(held.writer);
            held.writer = NULL;
        }
    }
    stop();
}
