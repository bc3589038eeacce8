/* A call is one request, with all its attempts. Each has a slot from its first attempt to its last.
 *
 * The loop fills free slots with the next calls of the work, starts the attempts that are due, and
 * waits for replies. A verdict on each reply either ends the call or plans another attempt. The
 * concurrency is how many calls may have slots at once: throttling halves it, and each success
 * gives a little back. */
#include "s3/client/session.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "s3/client/verdict.h"

#include <stdlib.h>
#include <sys/resource.h>

#define CONNECTIONS_IN_ALL 256
#define CONNECTIONS_MAX 64
#define POLL_NS (50 * NS_PER_MS)

#define HALVE_EVERY_NS (50 * NS_PER_MS)
#define ADJUSTMENTS_MAX 3

/* Fewer attempts for an endpoint that has never answered, which is likely the wrong one; and for a
 * batch, whose objects can then be read one by one. */
#define ATTEMPTS_FEW 3

/* A call that moves less than this within the timeout has stalled. Each stall doubles the timeout,
 * for a server that is only slow, and counts as several attempts. */
#define PROGRESS_BYTES KIB
#define STALL_ATTEMPTS 3

/* A server is silent while it syncs what it was sent, or joins an upload's parts. */
#define CHANGE_TIMEOUTS 12

/* Waking up costs as much as a small reply does. So while many small reads are in flight, a thread
 * sleeps for a part of the time that one takes, and then sees to all that have come. */
#define COALESCE_MIN_CALLS 8
#define COALESCE_READ_MAX_BYTES (32 * KIB)
#define COALESCE_DIVISOR 8
#define COALESCE_SMOOTHING 32
#define COALESCE_MAX_NS (10 * NS_PER_MS)

typedef enum slot_state {
    SLOT_FREE,
    SLOT_WAITING,
    SLOT_IN_FLIGHT,
} slot_state;

typedef struct slot {
    s3_call call; /* first, as libcurl hands this back */
    slot_state state;
    int64_t due_ns; /* to start, or to have received more */
    uint64_t moved_bytes;
    uint64_t start_position;
    int64_t start_ns;
    int64_t moved_ns;   /* when `moved_bytes` last grew */
    int64_t failing_ns; /* since when it has been failing, if it has `failures` */
    unsigned failures;
    unsigned stalls;
    unsigned adjustments;
} slot;

struct s3_session {
    s3_client *client;
    interrupter stop;
    unsigned fork_generation;
    poller *poller;
    s3_target target;
    uint64_t random;

    double concurrency;
    int64_t halved_ns;
    int64_t coalesce_ns;

    /* The current work. */
    const s3_work *work;
    int64_t began_ns;
    size_t next;
    unsigned in_flight;
    unsigned taken;

    unsigned slot_count;
    slot slots[];
};

static const call_protocol s3_protocol = {
    .write_request = call_write_s3_request,
    .check_reply = call_check_s3_reply,
    .judge = call_judge,
};

unsigned session_share(unsigned sessions)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    uint64_t all = MIN(files.rlim_cur / 4, CONNECTIONS_IN_ALL);
    return (unsigned)clamp(all / sessions, 1, CONNECTIONS_MAX);
}

tw_status session_open(s3_client *client, unsigned connections, interrupter stop,
                       s3_session **opened, tw_error *error)
{
    s3_session *s = calloc(1, sizeof *s + connections * sizeof(slot));
    if (!s) {
        return fail_memory(error);
    }
    tw_status status = poller_borrow(client->endpoint, connections, &s->poller, error);
    if (status != TW_OK) {
        free(s);
        return status;
    }
    s->fork_generation = fork_generation();
    s->client = client;
    s->stop = stop;
    s->random = (uint64_t)monotonic_ns() ^ (uintptr_t)s;
    s->concurrency = s->slot_count = connections;
    for (unsigned i = 0; i < connections; i++) {
        s->slots[i].call.client = client;
        s->slots[i].call.protocol = client->protocol ? client->protocol : &s3_protocol;
    }
    *opened = s;
    return TW_OK;
}

void session_close(s3_session *s)
{
    if (s && s->fork_generation == fork_generation()) {
        fork_guard_enter();
        for (unsigned i = 0; i < s->slot_count; i++) {
            call_close(&s->slots[i].call);
        }
        s3_target_free(&s->target);
        fork_guard_leave();
        poller_give_back(s->poller);
        free(s);
    }
}

s3_client *session_client(const s3_session *s)
{
    return s->client;
}

static bool has_answered(const s3_client *client)
{
    return client->answered || client->endpoint->answered;
}

static int64_t timeout_ns(const s3_session *s, const slot *place)
{
    bool is_slow = place->call.kind == CALL_CHANGE && has_answered(s->client);
    return (is_slow ? CHANGE_TIMEOUTS : 1) * s->client->stall_ns << MIN(place->stalls, 4);
}

static bool is_stopped(void *context)
{
    const s3_session *s = context;
    return interrupter_check(s->stop, NULL) != TW_OK || outage_is_abandoned(s->client->endpoint) ||
           (monotonic_ns() - s->began_ns > INTERRUPT_GRACE_NS && interrupt_is_asked());
}

static tw_status start_attempt(s3_session *s, slot *place, tw_error *error)
{
    TRY(call_begin(&place->call, &s->target, (interrupter){is_stopped, s}, error));
    fork_guard_enter();
    CURLMcode code = curl_multi_add_handle(s->poller->multi, place->call.handle);
    fork_guard_leave();
    if (code != CURLM_OK) {
        return fail_memory(error);
    }
    place->state = SLOT_IN_FLIGHT;
    place->start_ns = place->moved_ns = monotonic_ns();
    place->due_ns = place->start_ns + timeout_ns(s, place);
    place->moved_bytes = 0;
    place->start_position = place->call.position;
    s->in_flight++;
    s->poller->peak = MAX(s->poller->peak, s->in_flight);
    s->client->counts.requests++;
    return TW_OK;
}

static void detach(s3_session *s, slot *place)
{
    fork_guard_enter();
    curl_multi_remove_handle(s->poller->multi, place->call.handle);
    fork_guard_leave();
    place->state = SLOT_WAITING;
    s->in_flight--;
}

/* Starts what is due. Lowers `*wake_ns` to when more will be. */
static tw_status start_calls(s3_session *s, int64_t now_ns, int64_t *wake_ns, tw_error *error)
{
    for (slot *place = s->slots; place < s->slots + s->slot_count; place++) {
        if (place->state == SLOT_FREE && s->next < s->work->count && s->taken < s->concurrency) {
            if (s->work->prepare) {
                call_reset(&place->call, s->next);
                TRY(s->work->prepare(s->work->context, &place->call, error));
            }
            s->next++;
            call_rewind(&place->call);
            place->state = SLOT_WAITING;
            place->due_ns = place->failures = place->stalls = place->adjustments = 0;
            s->taken++;
        }
        if (place->state == SLOT_WAITING && s->in_flight < s->concurrency) {
            if (place->due_ns <= now_ns) {
                TRY(start_attempt(s, place, error));
            }
            *wake_ns = MIN(*wake_ns, place->due_ns);
        }
    }
    return TW_OK;
}

static bool has_attempts_left(const slot *place, unsigned attempts)
{
    return place->failures + (place->stalls - (place->stalls > 0)) * (STALL_ATTEMPTS - 1) <
           attempts;
}

/* Whether a failure is the service's. Bytes that arrive damaged, either way, are no outage. */
static bool is_outage(const s3_call *c, verdict judged, const tw_error *outcome)
{
    return outcome->status != TW_CORRUPT && (c->status != 400 || judged == VERDICT_THROTTLED);
}

static bool may_retry(const s3_session *s, const slot *place, verdict judged,
                      const tw_error *outcome)
{
    const s3_client *client = s->client;
    bool outage = is_outage(&place->call, judged, outcome);
    bool waits = outage && outage_note_failure(client->endpoint, place->failing_ns,
                                               client->outage_ns, outcome->message);
    if (!has_answered(client) || (place->call.kind == CALL_BATCH && judged != VERDICT_THROTTLED)) {
        return place->failures < ATTEMPTS_FEW && has_attempts_left(place, client->attempts);
    }
    if (outage && s3_waits_out(client) && !client->attempts_given) {
        return waits || has_attempts_left(place, ATTEMPTS_FEW);
    }
    return waits || has_attempts_left(place, client->attempts);
}

/* Decides whether to try again, and when. */
static bool plan_retry(s3_session *s, slot *place, verdict judged, const tw_error *outcome)
{
    const s3_call *c = &place->call;
    int64_t now_ns = monotonic_ns();
    place->due_ns = now_ns;
    if (judged == VERDICT_REDIRECTED) {
        return true;
    }
    if (judged == VERDICT_ADJUSTED) {
        return ++place->adjustments <= ADJUSTMENTS_MAX;
    }
    if (judged == VERDICT_THROTTLED && now_ns - s->halved_ns > HALVE_EVERY_NS) {
        s->concurrency = MAX(s->concurrency / 2, 1);
        s->halved_ns = now_ns;
    }
    /* A read that gets well ahead each time will end. */
    if (c->kind == CALL_READ && c->position < c->end &&
        c->position >= place->start_position + 16 * PROGRESS_BYTES) {
        place->failures = place->stalls = 0;
        outage_note_answer(s->client->endpoint);
    }
    if (place->failures == 0) {
        place->failing_ns = judged == VERDICT_STALLED ? place->moved_ns : now_ns;
    }
    place->failures++;
    place->stalls += judged == VERDICT_STALLED;
    place->due_ns += c->pause_ns + http_backoff_ns(OUTAGE_PAUSE_NS, place->failures, s->random++);
    /* R2 and Google's storage take one write a second to a key. */
    if (c->kind == CALL_CHANGE && c->status == 429) {
        place->due_ns += NS_PER_S;
    }
    return may_retry(s, place, judged, outcome);
}

/* Hands a call's outcome to the work, and learns from it. */
static tw_status finish_call(s3_session *s, slot *place, tw_error *outcome)
{
    tw_status result = outcome->status;
    tw_status status = s->work->finish(s->work->context, &place->call, result, outcome);
    /* Any web server can send a 200 or a 403. */
    if ((result == TW_OK && status == TW_OK) || result == TW_NOT_FOUND) {
        outage_note_answer(s->client->endpoint);
    } else if (result == TW_DENIED && s->client->account) {
        account_doubt(s->client->account);
    }
    return status;
}

static tw_status end_attempt(s3_session *s, slot *place, CURLcode result, tw_error *error)
{
    detach(s, place);
    bool small =
        place->call.kind == CALL_READ && place->call.received_bytes <= COALESCE_READ_MAX_BYTES;
    int64_t coalesce_ns = (monotonic_ns() - place->start_ns) / COALESCE_DIVISOR;
    s->coalesce_ns = small
                         ? MIN(s->coalesce_ns + (coalesce_ns - s->coalesce_ns) / COALESCE_SMOOTHING,
                               COALESCE_MAX_NS)
                         : 0;
    tw_error outcome;
    verdict judged = place->call.protocol->judge(&place->call, &s->target, result, &outcome);
    if (place->call.windowed) {
        /* The server flushes each put before it goes on. A gateway's own failures are 5xx. */
        place->call.windowed->unanswered -= result == CURLE_OK && place->call.status < 500;
    } else if (judged != VERDICT_FINAL && plan_retry(s, place, judged, &outcome)) {
        s->client->counts.retries += judged != VERDICT_REDIRECTED;
        return TW_OK;
    }
    place->state = SLOT_FREE;
    s->taken--;
    if (outcome.status == TW_OK) {
        s->concurrency = MIN(s->concurrency + 1 / s->concurrency, s->slot_count);
    } else if (judged != VERDICT_FINAL && place->failures > 1) {
        error_prefix(&outcome, "gave up after %u attempts", place->failures);
    }
    return finish_call(s, place, &outcome) == TW_OK ? TW_OK : error_copy(error, &outcome);
}

/* A call with a long timeout may be in an outage well before that ends. */
static bool has_stalled(const s3_session *s, const slot *place, int64_t now_ns)
{
    const s3_client *client = s->client;
    if (now_ns > place->due_ns) {
        return true;
    }
    if (now_ns - place->moved_ns <= client->stall_ns || !s3_waits_out(client)) {
        return false;
    }
    tw_error cause;
    error_set(&cause, TW_IO, "%s%.*s is silent", s->target.scheme,
              SLICE_ARG(buffer_slice(&s->target.host)));
    int64_t since_ns = place->failures > 0 ? place->failing_ns : place->moved_ns;
    return !outage_note_failure(client->endpoint, since_ns, client->outage_ns, cause.message) &&
           place->failures > 0 && !client->attempts_given;
}

static tw_status end_stalled(s3_session *s, int64_t now_ns, tw_error *error)
{
    for (slot *place = s->slots; place < s->slots + s->slot_count; place++) {
        if (place->state != SLOT_IN_FLIGHT) {
            continue;
        }
        uint64_t moved_bytes = call_progress(&place->call);
        if (moved_bytes >= place->moved_bytes + PROGRESS_BYTES) {
            place->moved_bytes = moved_bytes;
            place->moved_ns = now_ns;
            place->due_ns = now_ns + timeout_ns(s, place);
        } else if (has_stalled(s, place, now_ns)) {
            TRY(end_attempt(s, place, CURLE_OPERATION_TIMEDOUT, error));
        }
    }
    return TW_OK;
}

static tw_status drive(s3_session *s, tw_error *error)
{
    int64_t look_ns = monotonic_ns() + POLL_NS;
    while (s->next < s->work->count || s->taken > 0) {
        int64_t now_ns = monotonic_ns();
        int64_t wake_ns = look_ns;
        TRY(start_calls(s, now_ns, &wake_ns, error));
        TRY(poller_turn(s->poller, wake_ns, s->in_flight >= COALESCE_MIN_CALLS ? s->coalesce_ns : 0,
                        error));
        int unused = 0;
        for (const CURLMsg *done = NULL;
             (done = curl_multi_info_read(s->poller->multi, &unused));) {
            char *place = NULL;
            curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &place);
            TRY(end_attempt(s, (slot *)(void *)place, done->data.result, error));
        }
        if (now_ns >= look_ns) {
            look_ns = now_ns + POLL_NS;
            TRY(interrupter_check((interrupter){is_stopped, s}, error));
            TRY(end_stalled(s, now_ns, error));
        }
    }
    return TW_OK;
}

tw_status session_run(s3_session *s, const s3_work *work, tw_error *error)
{
    s->work = work;
    s->began_ns = monotonic_ns();
    s->next = s->taken = 0;
    s->coalesce_ns = 0;
    poller_watch(s->poller, work->events);
    tw_status status = drive(s, error);
    poller_watch(s->poller, (event_source){0});
    for (slot *place = s->slots; place < s->slots + s->slot_count; place++) {
        if (place->state == SLOT_IN_FLIGHT) {
            detach(s, place);
        }
        place->state = SLOT_FREE;
    }
    s->work = NULL;
    return status;
}

s3_call *session_begin(s3_session *s, call_kind kind, slice key)
{
    s3_call *c = &s->slots->call;
    call_reset(c, 0);
    c->kind = kind;
    buffer_set(&c->key, key);
    return c;
}

tw_status session_send(s3_session *s, s3_finish_fn *finish, void *context, tw_error *error)
{
    const s3_windowed *windowed = s->slots->call.windowed;
    s3_work work = {1, NULL, finish, context, windowed ? windowed->events : (event_source){0}};
    return session_run(s, &work, error);
}
