/* Writes an object to S3. Each lane sends one part at a time, over a connection of its own. */
#include "base/crc32c.h"
#include "base/threads.h"
#include "s3/client/change.h"
#include "store/format/object.h"
#include "store/format/url.h"
#include "transfer/lane.h"
#include "transfer/outgoing.h"

#include <stdlib.h>

#define UPLOAD_PART_BYTES (16 * MIB)
#define SMALL_PART_BYTES (5 * MIB) /* the least that S3 takes */

typedef struct uploader {
    engine *engine;
    s3_client *client;
    const outgoing *from;
    uint64_t part_bytes;
    s3_upload upload;
    rdma_plan rdma;

    /* Each lane's. */
    s3_session *sessions[THREADS_MAX];
    buffer bodies[THREADS_MAX];
} uploader;

static tw_status open_session(uploader *u, unsigned worker, tw_error *error)
{
    interrupter stop = {engine_is_cancelled, u->engine};
    return u->sessions[worker] ? TW_OK
                               : session_open(u->client, 1, stop, &u->sessions[worker], error);
}

/* Brings a part together in host memory. */
static tw_status take_part(uploader *u, portion whole, slice *data, tw_error *error)
{
    *data = (slice){whole.size > 0 ? portion_in_place(&whole) : "", whole.size};
    buffer *body = &u->bodies[whole.lane];
    buffer_clear(body);
    for (uint64_t at = 0; !data->data && at < whole.size; at += u->engine->slot_bytes) {
        portion p = whole;
        p.start += at;
        p.size = MIN(whole.size - at, u->engine->slot_bytes);
        TRY(portion_pack(&p, 0, error));
        buffer_append(body, u->engine->lanes[p.lane].slot.host, p.size);
    }
    data->data = data->data ? data->data : body->data;
    return body->failed ? fail_memory(error) : TW_OK;
}

typedef struct sending {
    uploader *uploader;
    size_t number;
    s3_bytes bytes;
} sending;

static tw_status put(void *context, s3_session *s, s3_windowed *windowed, tw_error *error)
{
    sending *one = context;
    s3_upload *u = &one->uploader->upload;
    one->bytes.windowed = windowed;
    return u->part_count > 1 ? upload_part(s, u, one->number, one->bytes, error)
                             : s3_put(s, u->key, one->bytes, error);
}

/* Brings a part together in the window, and sums it on the way. */
static tw_status fill_window(portion whole, shared_memory window, uint32_t *crc, tw_error *error)
{
    uint32_t *sums = calloc(block_count(whole.size), sizeof *sums);
    tw_status status = sums ? TW_OK : fail_memory(error);
    uint64_t step = window.host ? whole.size : whole.engine->slot_bytes;
    for (uint64_t at = 0; status == TW_OK && at < whole.size; at += step) {
        portion p = whole;
        p.start += at;
        p.size = MIN(whole.size - at, step);
        p.sums = sums + at / BLOCK_BYTES;
        p.room = window;
        status = portion_pack(&p, window.address + at, error);
    }
    *crc = 0;
    for (uint64_t at = 0; status == TW_OK && at < whole.size; at += BLOCK_BYTES) {
        *crc = crc32c_join(*crc, sums[at / BLOCK_BYTES], MIN(whole.size - at, BLOCK_BYTES));
    }
    free(sums);
    return status;
}

/* Saves of different sizes share one registration. */
static uint64_t window_bytes(const uploader *u)
{
    return MAX(u->part_bytes, UPLOAD_PART_BYTES);
}

/* Leaves `*sent` false for HTTP to take the part. */
static tw_status send_by_rdma(uploader *u, portion whole, size_t number, bool *sent,
                              tw_error *error)
{
    rdma_link *k = &u->engine->lanes[whole.lane].link;
    s3_session *s = u->sessions[whole.lane];
    tw_error cause;
    unsigned failures = 0;
    do {
        bool ready = false;
        TRY(link_prepare(k, &u->rdma, s, window_bytes(u), &ready, error));
        if (!ready) {
            return TW_OK;
        }
        sending one = {u, number, {.by_crc = true}};
        TRY(fill_window(whole, k->window, &one.bytes.crc, error));
        *sent = link_request(k, s, whole.size, put, &one, &cause) == TW_OK;
    } while (!*sent && cause.status != TW_CANCELLED &&
             link_recover(k, &u->rdma, ++failures, &cause));
    if (*sent) {
        link_count(k, whole.size);
    }
    bool final = !*sent && (cause.status == TW_CANCELLED || u->engine->path == TW_PATH_RDMA);
    return final ? error_copy(error, &cause) : TW_OK;
}

static tw_status send_portion(uploader *u, portion whole, size_t number, tw_error *error)
{
    bool sent = false;
    TRY(u->rdma.client && whole.size > 0 ? send_by_rdma(u, whole, number, &sent, error) : TW_OK);
    if (!sent) {
        sending one = {u, number};
        TRY(take_part(u, whole, &one.bytes.data, error));
        one.bytes.by_crc = u->client->is_tensorwell;
        one.bytes.crc = one.bytes.by_crc ? crc32c(one.bytes.data.data, whole.size) : 0;
        TRY(put(&one, u->sessions[whole.lane], NULL, error));
        u->engine->moved_bytes[u->engine->gpu ? COUNT_STAGED : COUNT_HOST] += whole.size;
    }
    return TW_OK;
}

static tw_status send_part(void *context, unsigned worker, size_t number, tw_error *error)
{
    uploader *u = context;
    engine *e = u->engine;
    TRY(engine_is_cancelled(e) ? fail_cancelled(error) : open_session(u, worker, error));
    uint64_t start = number * u->part_bytes;
    portion whole = {e, worker, u->from, start, MIN(u->from->size - start, u->part_bytes)};
    gpu_enter(e->gpu);
    tw_status status = send_portion(u, whole, number, error);
    gpu_leave(e->gpu);
    return status;
}

/* The server's first reply says whether it offers RDMA, so `auto` sends a single part by HTTP. */
static tw_status send_parts(uploader *u, tw_error *error)
{
    const engine *e = u->engine;
    size_t count = u->upload.part_count;
    TRY(open_session(u, 0, error));
    tw_status status = count > 1 ? upload_begin(u->sessions[0], &u->upload, error) : TW_OK;
    status = status ? status : rdma_plan_make(&u->rdma, e, u->client, u->from->size, error);
    uint64_t windows = u->rdma.client ? engine_spare_bytes(e) / window_bytes(u) : e->lane_count;
    unsigned lanes = (unsigned)clamp(windows, 1, e->lane_count);
    status = status ? status : parallel_for(MAX(count, 1), lanes, send_part, u, error);
    return count > 1 ? upload_end(u->sessions[0], &u->upload, status, error) : status;
}

/* What needs parts at all gets enough of them for every lane. */
static uint64_t choose_part_bytes(const engine *e, uint64_t size)
{
    uint64_t share = size > UPLOAD_PART_BYTES ? divide_up(size, e->lane_count) : UPLOAD_PART_BYTES;
    return align_up(
        MAX(divide_up(size, PARTS_MAX), clamp(share, SMALL_PART_BYTES, UPLOAD_PART_BYTES)), MIB);
}

tw_status upload(engine *e, s3_client *client, slice key, const outgoing *from, tw_error *error)
{
    TRY(key_check(key, error));
    if (e->path == TW_PATH_GDS) {
        return fail(error, TW_UNSUPPORTED,
                    "the path `gds` needs local files; S3's bytes take `staged`");
    }
    uint64_t part_bytes = choose_part_bytes(e, from->size);
    uploader u = {
        e, client, from, part_bytes, {key, from->size, divide_up(from->size, part_bytes)}};
    tw_status status = send_parts(&u, error);
    for (size_t i = 0; i < THREADS_MAX; i++) {
        session_close(u.sessions[i]);
        buffer_free(&u.bodies[i]);
    }
    return status;
}
