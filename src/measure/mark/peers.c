#include "measure/mark/peers.h"

#include "gpu/screen.h"
#include "record/record.h"

#include <math.h>

#define COPY_MAX_BYTES (256 * MIB)
#define TIMED_COPIES 8

typedef struct peer {
    const gpu *gpu;
    void *stream;
    void *started, *ended;
    screen screen;
    uint64_t source, target;
    uint64_t size;
    uint64_t mismatches;    /* so far */
    screen_pattern pattern; /* in its source */
} peer;

static tw_status prepare(peer *p, tw_error *error)
{
    TRY(gpu_stream_open(&p->stream, error));
    TRY(screen_open(&p->screen, p->gpu, p->stream, error));
    TRY(gpu_allocate(p->size, &p->source, error));
    TRY(gpu_allocate(p->size, &p->target, error));
    TRY(screen_write(&p->screen, p->source, p->size, p->pattern, error));
    TRY(screen_write(&p->screen, p->target, p->size, (screen_pattern){0}, error));
    return gpu_stream_wait(p->stream, error);
}

static tw_status time_copies(peer *from, const peer *to, double *seconds, tw_error *error)
{
    /* The first copy sets the way up, and is not timed. */
    for (unsigned i = 0; i <= TIMED_COPIES; i++) {
        TRY(screen_queue_peer_copy(to->gpu, to->target, from->gpu, from->source, from->size,
                                   from->stream, error));
        if (i == 0) {
            TRY(gpu_event_record_time(&from->started, from->stream, error));
        }
    }
    TRY(gpu_event_record_time(&from->ended, from->stream, error));
    TRY(gpu_stream_wait(from->stream, error));
    return gpu_event_seconds(from->started, from->ended, seconds, error);
}

/* Each source has its own pattern, so what an earlier copy left cannot pass for this one. */
static tw_status verify(peer *to, const peer *from, bool *wrong, tw_error *error)
{
    uint64_t before = to->mismatches;
    TRY(screen_check(&to->screen, to->target, to->size, from->pattern, error));
    TRY(screen_count(&to->screen, &to->mismatches, error));
    *wrong = to->mismatches > before;
    return TW_OK;
}

static tw_status measure_pair(peer *from, peer *to, peer_copy *copy, tw_error *error)
{
    double seconds = 0;
    gpu_enter(from->gpu);
    copy->direct = screen_link(to->gpu);
    tw_status status = time_copies(from, to, &seconds, error);
    gpu_leave(from->gpu);
    TRY(status);
    gpu_enter(to->gpu);
    status = verify(to, from, &copy->wrong, error);
    gpu_leave(to->gpu);
    if (status == TW_OK && !copy->wrong && seconds > 0) {
        copy->gb_per_s = TIMED_COPIES * (double)from->size / 1e9 / seconds;
    }
    return status;
}

static tw_status measure_all(const gpu_list *gpus, peer *peers, const atomic_bool *stop,
                             peer_results *results, tw_error *error)
{
    for (unsigned i = 0; i < gpus->count; i++) {
        TRY(gpu_open(device_name_of(&gpus->items[i]).text, &peers[i].gpu, error));
        gpu_enter(peers[i].gpu);
        tw_status status = prepare(&peers[i], error);
        gpu_leave(peers[i].gpu);
        TRY(status);
    }
    for (unsigned from = 0; from < gpus->count; from++) {
        for (unsigned to = 0; to < gpus->count; to++) {
            if (*stop) {
                return fail(error, TW_TIMEOUT, "they were stopped");
            }
            if (from != to) {
                TRY(measure_pair(&peers[from], &peers[to], &results->copies[from][to], error));
            }
        }
    }
    return TW_OK;
}

void peers_measure(const gpu_list *gpus, uint64_t bytes, const atomic_bool *stop,
                   peer_results *results)
{
    peer peers[GPUS_MAX];
    for (unsigned i = 0; i < GPUS_MAX; i++) {
        peers[i] =
            (peer){.size = MIN(bytes, COPY_MAX_BYTES), .pattern = {mix64(i + 1), UINT64_MAX}};
    }
    measure_all(gpus, peers, stop, results, &results->error);
    for (peer *p = peers; p < peers + gpus->count && p->gpu; p++) {
        gpu_enter(p->gpu);
        gpu_free(p->source);
        gpu_free(p->target);
        screen_close(&p->screen);
        gpu_event_close(p->started);
        gpu_event_close(p->ended);
        gpu_stream_close(p->stream);
        gpu_leave(p->gpu);
    }
}

static json_t *rate_or_null(const peer_copy *copy)
{
    return copy->gb_per_s > 0 ? json_real(copy->gb_per_s) : json_null();
}

void peers_report(json_t *record, const gpu_list *gpus, unsigned index, const peer_results *results)
{
    json_t *list = json_array();
    double slowest = INFINITY;
    for (unsigned i = 0; i < gpus->count; i++) {
        const peer_copy *out = &results->copies[index][i];
        const peer_copy *in = &results->copies[i][index];
        if (i == index) {
            continue;
        }
        slowest = fmin(slowest, fmin(out->gb_per_s, in->gb_per_s));
        json_array_append_new(list,
                              json_pack("{so so so sb}", "uuid", record_text(gpus->items[i].uuid),
                                        "to_gb_per_s", rate_or_null(out), "from_gb_per_s",
                                        rate_or_null(in), "direct", out->direct && in->direct));
        if (out->wrong || in->wrong) {
            record_note(record, "wrong_result", "A copy %s cuda:%u arrived wrong.",
                        out->wrong ? "to" : "from", gpus->items[i].ordinal);
            json_object_set_new(record, "status", json_string("failed"));
        }
    }
    record_put(record, "details", "peers", list);
    if (slowest > 0) {
        record_put(record, "metrics", "peer_gb_per_s", json_real(slowest));
    } else if (results->error.status != TW_OK) {
        record_note(record, NULL, "Copies between GPUs were not measured in full: %s.",
                    results->error.message);
    }
}
