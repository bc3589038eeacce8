#include "feed/prefetch.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/interrupt.h"

#include <stdlib.h>

typedef enum job_kind {
    JOB_BATCHES,
    JOB_PLAN_BUFFER,
    JOB_LOAD_BUFFER,
} job_kind;

typedef struct job {
    job_kind kind;
    buffer_slot *slot; /* NULL without block shuffle */
    uint64_t first_batch;
    size_t count;
    size_t load;
    tw_batch *batches[JOB_BATCHES_MAX];
} job;

/* Threads must be out of the GPU's driver before it shuts down at exit. Handlers run in reverse,
 * so each loader registers ours anew, after whatever the driver has registered by then. */
static pthread_mutex_t live_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, prefetcher) live;

static void forget_live(void)
{
    pthread_mutex_init(&live_mutex, NULL);
    LIST_INIT(&live);
}

FORK_HOOK(.in_child = forget_live)

/* ---- Choosing jobs, with the mutex held ---- */

/* Between epochs the engine is cancelled, so that jobs in progress end early too. */
static bool is_running(const prefetcher *p)
{
    return !p->feed->engine.cancelled;
}

/* How many batches the next job can fill now. */
static size_t batches_available(const prefetcher *p)
{
    const order *o = &p->feed->order;
    uint64_t end = MIN(o->now.batches, p->failed_batch);
    if (p->next_to_fill >= end) {
        return 0;
    }
    if (o->now.buffer_batches) {
        uint64_t number = order_buffer_of(o, p->next_to_fill);
        const buffer_slot *slot = &p->buffers[number % 2];
        if (!slot->planned || slot->number != number ||
            slot->loads_done < slot->buffer.load_count) {
            return 0;
        }
        end = order_buffer_start(o, number + 1);
    }
    size_t count = MIN(end - p->next_to_fill, p->job_batches);
    /* Batches take turns at a slow decoder in any order, so an epoch starts with few. */
    if (p->feed->decoding.is_slow &&
        p->next_to_fill - o->now.batches_done >= 2 + 2 * p->jobs_filled) {
        return 0;
    }
    return p->next_to_fill + count <= p->next_to_deliver + p->depth ? count : 0;
}

/* Remote row groups load on more threads than there may be cores, and the consumer waits for the
 * first shuffle buffer of an epoch. So the second does not compete with it. */
static bool loads_alone(const prefetcher *p, const buffer_slot *slot)
{
    const order *o = &p->feed->order;
    return o->by_groups && p->feed->samples.dataset->ops->is_remote &&
           slot->number == order_buffer_of(o, o->now.batches_done) &&
           slot->loads_done < slot->buffer.load_count;
}

static bool take_buffer_job(prefetcher *p, job *j)
{
    const order *o = &p->feed->order;
    /* The older shuffle buffer comes first, then the newer, then one not yet begun. */
    for (uint64_t number = MAX(p->next_buffer, 2) - 2; number <= p->next_buffer; number++) {
        buffer_slot *slot = j->slot = &p->buffers[number % 2];
        uint64_t first = order_buffer_start(o, number);
        j->first_batch = MAX(first, o->now.batches_done);
        if (j->first_batch >= MIN(o->now.batches, p->failed_batch)) {
            return false;
        }
        if (slot->taken && !slot->planned) {
            return false; /* a plan may go on from the one before it */
        }
        if (number == p->next_buffer && !slot->taken) {
            *slot = (buffer_slot){slot->buffer, .taken = true, .number = p->next_buffer++,
                                  .batches_done = j->first_batch - first};
            j->kind = JOB_PLAN_BUFFER;
            return true;
        }
        if (slot->planned && slot->number == number &&
            slot->loads_taken < slot->buffer.load_count) {
            j->kind = JOB_LOAD_BUFFER;
            j->load = slot->loads_taken++;
            return true;
        }
        if (slot->planned && loads_alone(p, slot)) {
            return false;
        }
    }
    return false;
}

static bool take_job(prefetcher *p, job *j)
{
    uint64_t buffer_batches = p->feed->order.now.buffer_batches;
    j->count = batches_available(p);
    if (j->count == 0) {
        return buffer_batches && take_buffer_job(p, j);
    }
    j->kind = JOB_BATCHES;
    j->first_batch = p->next_to_fill;
    j->slot =
        buffer_batches ? &p->buffers[order_buffer_of(&p->feed->order, j->first_batch) % 2] : NULL;
    p->next_to_fill += j->count;
    return true;
}

static void finish_job(prefetcher *p, const job *j, const tw_error *outcome)
{
    buffer_slot *slot = j->slot;
    if (outcome->status != TW_OK) {
        if (j->first_batch < p->failed_batch) {
            p->failed_batch = j->first_batch;
            p->failure = *outcome;
        }
    } else if (j->kind == JOB_PLAN_BUFFER) {
        slot->planned = true;
    } else if (j->kind == JOB_LOAD_BUFFER) {
        slot->loads_done++;
    } else {
        p->jobs_filled++;
        for (size_t i = 0; i < j->count; i++) {
            p->queue[(j->first_batch + i) % p->depth].batch = j->batches[i];
        }
    }
    pthread_cond_signal(&p->progress);
}

/* ---- The threads ---- */

static bool take_room(prefetcher *p, uint64_t bytes)
{
    for (uint64_t taken = p->admitted_bytes; taken + bytes <= p->bytes_max;) {
        if (atomic_compare_exchange_weak(&p->admitted_bytes, &taken, taken + bytes)) {
            return true;
        }
    }
    return false;
}

static bool wait_for_room(prefetcher *p, uint64_t number, uint64_t bytes)
{
    pthread_mutex_lock(&p->mutex);
    while (is_running(p) && !take_room(p, bytes)) {
        if (number == p->next_to_deliver) {
            p->admitted_bytes += bytes;
            break;
        }
        pthread_cond_wait(&p->room, &p->mutex);
    }
    bool running = is_running(p);
    pthread_mutex_unlock(&p->mutex);
    return running;
}

static bool admit(void *context, uint64_t number, uint64_t bytes, bool wait)
{
    prefetcher *p = context;
    p->queue[number % p->depth].admitted_bytes = bytes;
    return take_room(p, bytes) || (wait && wait_for_room(p, number, bytes));
}

/* A shuffle buffer is free once its batches are gathered, and loads again while they decode. */
static void leave_buffer(prefetcher *p, const job *j)
{
    const order *o = &p->feed->order;
    buffer_slot *slot = j->slot;
    pthread_mutex_lock(&p->mutex);
    slot->batches_done += j->count;
    if (order_buffer_start(o, slot->number) + slot->batches_done >=
        order_buffer_start(o, slot->number + 1)) {
        slot->taken = false;
        pthread_cond_signal(&p->work);
    }
    pthread_mutex_unlock(&p->mutex);
}

/* Finishes all parts of the job but the last, which it leaves in `j`. */
static tw_status run_batches(prefetcher *p, filler *f, job *j, tw_error *error)
{
    const shuffle_buffer *b = j->slot ? &j->slot->buffer : NULL;
    for (uint64_t end = j->first_batch + j->count;;) {
        TRY(fill_batches(f, b, j->first_batch, j->batches, &j->count, error));
        if (b) {
            leave_buffer(p, j);
        }
        TRY(decode_batches(p->feed, j->batches, j->count, error));
        if (j->first_batch + j->count == end) {
            return TW_OK;
        }
        error->status = TW_OK;
        pthread_mutex_lock(&p->mutex);
        finish_job(p, j, error);
        pthread_mutex_unlock(&p->mutex);
        j->first_batch += j->count;
        j->count = end - j->first_batch;
    }
}

static tw_status run_job(prefetcher *p, filler *f, job *j, tw_error *error)
{
    if (!j->slot || j->kind == JOB_BATCHES) {
        return run_batches(p, f, j, error);
    }
    shuffle_buffer *b = &j->slot->buffer;
    const buffer_ops *ops = p->feed->buffers;
    return j->kind == JOB_PLAN_BUFFER ? ops->plan(f, b, j->slot->number, error)
                                      : ops->load(f, b, j->load, error);
}

static void *run_thread(void *argument)
{
    prefetcher *p = argument;
    pthread_setname_np(pthread_self(), "tensorwell");
    interrupt_watch(interrupter_of_flag(&p->feed->engine.cancelled));
    gpu_enter(p->feed->gpu);
    int64_t counted_ns = 0;
    pthread_mutex_lock(&p->mutex);
    filler f = {.feed = p->feed, .lane = p->lanes_claimed++, .admit = admit, .admit_context = p};
    while (!p->closing) {
        job j;
        if (!is_running(p) || !take_job(p, &j)) {
            pthread_cond_wait(&p->work, &p->mutex);
            continue;
        }
        p->busy++;
        /* Each thread that finds work wakes the next, until one finds none. */
        if (j.slot || batches_available(p) > 0) {
            pthread_cond_signal(&p->work);
        }
        pthread_mutex_unlock(&p->mutex);

        tw_error outcome;
        outcome.status = run_job(p, &f, &j, &outcome);
        int64_t used_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        p->cpu_ns += used_ns - counted_ns;
        counted_ns = used_ns;

        pthread_mutex_lock(&p->mutex);
        p->busy--;
        finish_job(p, &j, &outcome);
    }
    pthread_mutex_unlock(&p->mutex);
    filler_close(&f);
    gpu_leave(p->feed->gpu);
    return NULL;
}

/* Ends the epoch, with the mutex held. */
static void stop_epoch(prefetcher *p)
{
    p->feed->engine.cancelled = true;
    pthread_cond_broadcast(&p->room);
    while (p->busy > 0) {
        pthread_cond_wait(&p->progress, &p->mutex);
    }
    for (size_t i = 0; i < p->depth; i++) {
        tw_batch_release(p->queue[i].batch);
        p->queue[i].batch = NULL;
    }
}

static void stop_threads(prefetcher *p)
{
    pthread_mutex_lock(&p->mutex);
    p->feed->engine.cancelled = true;
    p->closing = true;
    pthread_cond_broadcast(&p->work);
    pthread_cond_broadcast(&p->room);
    pthread_mutex_unlock(&p->mutex);
    while (p->thread_count > 0) {
        pthread_join(p->threads[--p->thread_count], NULL);
    }
}

static void stop_all_threads(void)
{
    pthread_mutex_lock(&live_mutex);
    for (prefetcher *p = LIST_FIRST(&live); p; p = LIST_NEXT(p, live_link)) {
        stop_threads(p);
    }
    pthread_mutex_unlock(&live_mutex);
}

tw_status prefetch_open(prefetcher *p, feed *f, size_t job_batches, size_t depth,
                        uint64_t bytes_max, tw_error *error)
{
    *p = (prefetcher){.feed = f,
                      .job_batches = job_batches,
                      .depth = depth,
                      .bytes_max = bytes_max,
                      .mutex = PTHREAD_MUTEX_INITIALIZER,
                      .work = PTHREAD_COND_INITIALIZER,
                      .progress = PTHREAD_COND_INITIALIZER,
                      .room = PTHREAD_COND_INITIALIZER,
                      .queue = calloc(depth, sizeof(queue_entry))};
    if (!p->queue) {
        return fail_memory(error);
    }
    f->engine.cancelled = true;
    pthread_mutex_lock(&live_mutex);
    LIST_INSERT_HEAD(&live, p, live_link);
    pthread_mutex_unlock(&live_mutex);
    fork_guard_enter();
    bool registered = atexit(stop_all_threads) == 0;
    fork_guard_leave();
    if (!registered) {
        return fail_memory(error);
    }
    for (; p->thread_count < f->engine.lane_count; p->thread_count++) {
        TRY(thread_start(&p->threads[p->thread_count], run_thread, p, error));
    }
    return TW_OK;
}

void prefetch_close(prefetcher *p)
{
    if (!p->queue) {
        return;
    }
    pthread_mutex_lock(&live_mutex);
    LIST_REMOVE(p, live_link);
    pthread_mutex_unlock(&live_mutex);

    stop_threads(p);
    stop_epoch(p);
    for (size_t i = 0; i < COUNT_OF(p->buffers); i++) {
        p->feed->buffers->free(p->feed, &p->buffers[i].buffer);
    }
    free(p->queue);
}

/* ---- The consumer ---- */

void prefetch_stop(prefetcher *p)
{
    pthread_mutex_lock(&p->mutex);
    stop_epoch(p);
    pthread_mutex_unlock(&p->mutex);
}

void prefetch_start(prefetcher *p)
{
    const partition *now = &p->feed->order.now;
    pthread_mutex_lock(&p->mutex);
    p->next_to_fill = p->next_to_deliver = now->batches_done;
    p->failed_batch = UINT64_MAX;
    p->jobs_filled = 0;
    p->admitted_bytes = 0;
    p->next_buffer = order_buffer_of(&p->feed->order, now->batches_done);
    p->feed->starts++;
    for (size_t i = 0; i < COUNT_OF(p->buffers); i++) {
        p->buffers[i] = (buffer_slot){.buffer = p->buffers[i].buffer};
    }
    p->feed->engine.cancelled = false;
    pthread_cond_signal(&p->work);
    pthread_mutex_unlock(&p->mutex);
}

static bool has_answer(const prefetcher *p)
{
    return !is_running(p) ||
           p->next_to_deliver >= MIN(p->feed->order.now.batches, p->failed_batch) ||
           p->queue[p->next_to_deliver % p->depth].batch;
}

static tw_status take_answer(prefetcher *p, tw_batch **batch, tw_error *error)
{
    if (!has_answer(p)) {
        return fail(error, TW_TIMEOUT, "the next batch is not ready");
    }
    if (!is_running(p)) {
        return fail(error, TW_INVALID, "no epoch is under way; start one");
    }
    if (p->next_to_deliver == p->failed_batch) {
        return error_copy(error, &p->failure);
    }
    if (p->next_to_deliver < p->feed->order.now.batches) {
        size_t place = p->next_to_deliver++ % p->depth;
        *batch = p->queue[place].batch;
        p->queue[place].batch = NULL;
        p->admitted_bytes -= p->queue[place].admitted_bytes;
        pthread_cond_broadcast(&p->room);
        if (batches_available(p) > 0) {
            pthread_cond_signal(&p->work);
        }
    }
    return TW_OK;
}

tw_status prefetch_next(prefetcher *p, int timeout_ms, tw_batch **batch, int64_t *waited_ns,
                        tw_error *error)
{
    pthread_mutex_lock(&p->mutex);
    if (!has_answer(p) && timeout_ms != 0) {
        int64_t start_ns = monotonic_ns();
        struct timespec deadline =
            timespec_of(timeout_ms < 0 ? INT64_MAX : start_ns + timeout_ms * NS_PER_MS);
        while (!has_answer(p) &&
               pthread_cond_clockwait(&p->progress, &p->mutex, CLOCK_MONOTONIC, &deadline) == 0) {
        }
        *waited_ns += monotonic_ns() - start_ns;
    }
    tw_status status = take_answer(p, batch, error);
    pthread_mutex_unlock(&p->mutex);
    return status;
}
