/* Writes an object to S3. Each lane sends one part at a time, over a connection of its own. */
#include "base/crc32c.h"
#include "base/threads.h"
#include "store/format/url.h"
#include "transfer/lane.h"
#include "transfer/outgoing.h"

#define UPLOAD_PART_BYTES (16 * MIB)
#define SMALL_PART_BYTES (5 * MIB) /* the least that S3 takes */

typedef struct uploader {
    engine *engine;
    s3_client *client;
    const outgoing *from;
    uint64_t part_bytes;
    s3_upload upload;
    server_plan server;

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

/* Saves of different sizes share one registration of a window. */
static uint64_t window_bytes(const uploader *u)
{
    return MAX(u->part_bytes, UPLOAD_PART_BYTES);
}

static tw_status send_portion(uploader *u, portion whole, size_t number, tw_error *error)
{
    s3_part p = {whole, u->sessions[whole.lane], &u->upload, number, &u->server, window_bytes(u)};
    const path_ops *path = u->server.path;
    bool sent = false;
    if (path && whole.size > 0) {
        TRY(path->upload(u->engine->lanes[whole.lane].states[path->id], &p, &sent, error));
    }
    if (!sent) {
        s3_bytes bytes = {.by_crc = u->client->is_tensorwell};
        TRY(take_part(u, whole, &bytes.data, error));
        bytes.crc = bytes.by_crc ? crc32c(bytes.data.data, whole.size) : 0;
        TRY(s3_part_put(&p, bytes, error));
        u->engine->moved_bytes[u->engine->general->counter] += whole.size;
    }
    return TW_OK;
}

static tw_status send_part(void *context, unsigned worker, size_t number, tw_error *error)
{
    uploader *u = context;
    engine *e = u->engine;
    if (engine_is_cancelled(e)) {
        return fail_cancelled(error);
    }
    TRY(open_session(u, worker, error));
    uint64_t start = number * u->part_bytes;
    portion whole = {e, worker, u->from, start, MIN(u->from->size - start, u->part_bytes)};
    return send_portion(u, whole, number, error);
}

/* The server's first reply says whether it offers RDMA, so `auto` sends a single part by HTTP. */
static tw_status send_parts(uploader *u, tw_error *error)
{
    engine *e = u->engine;
    size_t count = u->upload.part_count;
    TRY(open_session(u, 0, error));
    tw_status status = count > 1 ? upload_begin(u->sessions[0], &u->upload, error) : TW_OK;
    status = status ? status : server_plan_make(&u->server, e, u->client, u->from->size, error);
    uint64_t windows = u->server.path ? engine_spare_bytes(e) / window_bytes(u) : e->lane_count;
    unsigned lanes = (unsigned)clamp(windows, 1, e->lane_count);
    status = status ? status : transfer_run(e, MAX(count, 1), lanes, send_part, u, error);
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
    TRY(check_remote_path(e, error));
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
