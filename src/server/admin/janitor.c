#include "server/admin/janitor.h"

#include "base/clock.h"
#include "base/io.h"
#include "server/http/steps.h"
#include "store/drives.h"
#include "store/maintenance/compact.h"
#include "store/maintenance/expire.h"

#define POLL_NS (50 * NS_PER_MS)
#define SWEEP_NS (2 * NS_PER_S)
#define LIFECYCLE_EVERY_NS (3600 * NS_PER_S)
#define EXPIRE_MAX_NS (600 * NS_PER_S)

/* A compaction reads the whole catalog and copies what lives, so it waits until this share of the
 * store has died, and copies only segments that have lost as much. */
#define DEAD_PERCENT 20
#define DEAD_MIN_BYTES (64 * MIB)
/* What other processes delete, or a crash leaves, is not counted. These runs find it. */
#define FIRST_RUN_NS (600 * NS_PER_S)
#define RUN_EVERY_NS (86400 * NS_PER_S)
/* After a run, as many times its length go by before the next. */
#define REST_FACTOR 3
/* After one that failed, or had to leave segments to their readers and writers. */
#define RETRY_MIN_NS (5 * NS_PER_S)
/* In a shared store, how often in each grace period a node looks whether a turn has come. */
#define TURN_LOOKS 4

typedef struct janitor {
    service *service;
    int64_t sweep_at_ns;
    int64_t expire_at_ns;
    int64_t lifecycle_at_ns;
    int64_t rested_at_ns;
    int64_t due_at_ns;
    int64_t retry_ns;
    uint64_t drives_stamp;
    turn_state turn;
} janitor;

static uint64_t stored_bytes(tw_store *store)
{
    buffer ids = {0};
    uint64_t bytes = 0;
    store_segment_files(store, &ids, NULL);
    for (size_t i = 0; i < BUFFER_COUNT(ids, uint32_t); i++) {
        struct stat info = {0};
        segment_stat(store, BUFFER_ITEMS(ids, uint32_t)[i], &info, NULL);
        bytes += (uint64_t)info.st_blocks * 512;
    }
    buffer_free(&ids);
    return bytes;
}

static bool is_worthwhile(service *s)
{
    uint64_t dead = s->dead_bytes;
    /* On a disk that is nearly full, whatever has died is worth it. */
    return (dead > 0 && store_check_room(s->store, dead, NULL) != TW_OK) ||
           (dead >= DEAD_MIN_BYTES && dead >= stored_bytes(s->store) / 100 * DEAD_PERCENT);
}

/* Lets go of the segments that the server writes to. Its next writes start new ones. */
static void seal(service *s)
{
    spool_seal(&s->spool);
    s->seal_wanted = true;
    pool_wake(&s->committer);
    while (s->seal_wanted) {
        sleep_ns(NS_PER_MS);
    }
}

static tw_status compact(service *s, compact_result *result, tw_error *error)
{
    seal(s);
    s->dead_bytes = 0;
    tw_status status = store_compact(s->store, DEAD_PERCENT, &s->compaction, result, error);
    s->compaction.bytes = 0;
    s->totals.freed_bytes += result->freed_bytes;
    s->totals.compactions++;
    return status;
}

static void report(const service *s, tw_status status, const char *work, tw_error *error)
{
    if (status != TW_OK && status != TW_CANCELLED) {
        error_prefix(error, "%s", work);
        s->options.report(error->message);
    }
}

static void tend_alone(janitor *j)
{
    /* So that a drive can be emptied, and a new one is used at once. */
    uint64_t stamp = drives_stamp(j->service->store->folder_fd);
    if (stamp != j->drives_stamp) {
        j->drives_stamp = stamp;
        seal(j->service);
    }
    j->service->store->backend->tend(j->service->store, &j->service->compaction, NULL);
    int64_t start_ns = monotonic_ns();
    if (start_ns < j->rested_at_ns || (start_ns < j->due_at_ns && !is_worthwhile(j->service))) {
        return;
    }
    tw_error error;
    compact_result result = {0};
    tw_status status = compact(j->service, &result, &error);
    report(j->service, status, "compaction", &error);
    int64_t now_ns = monotonic_ns();
    /* A reader may hold its segments for days, so the tries get further apart. */
    bool unfinished = status != TW_OK || result.segments_in_use + result.segments_without_room > 0;
    j->retry_ns = unfinished ? MIN(MAX(2 * j->retry_ns, RETRY_MIN_NS), RUN_EVERY_NS) : 0;
    j->rested_at_ns = now_ns + REST_FACTOR * (now_ns - start_ns);
    j->due_at_ns = now_ns + (unfinished ? j->retry_ns : RUN_EVERY_NS);
}

static int64_t turn_look_ns(const tw_store *store)
{
    return store->backend->segments->describe(store).grace_period_s * NS_PER_S / TURN_LOOKS;
}

/* If nothing has been committed since this node last compacted, only time can have made garbage. */
static tw_status use_turn(janitor *j, tw_error *error)
{
    service *s = j->service;
    compact_result result = {0};
    TRY(s->store->backend->take_turn(s->store, &j->turn, error));
    if (j->turn.taken && j->turn.changed) {
        TRY(compact(s, &result, error));
        j->turn.changed = false;
    } else if (j->turn.taken) {
        TRY(store_remove_segments(s->store, &(buffer){0}, &s->compaction, &result, error));
        s->totals.freed_bytes += result.freed_bytes;
        s->totals.compactions++;
    }
    return TW_OK;
}

/* What has died on other nodes is not counted here, so the nodes take turns by the clock. */
static void tend_in_turns(janitor *j)
{
    service *s = j->service;
    tw_error error;
    int64_t now_ns = monotonic_ns();
    if (now_ns < j->rested_at_ns) {
        return;
    }
    tw_status status = s->store->backend->tend(s->store, &s->compaction, &error);
    report(s, status, "making a catalog dump", &error);
    if (status == TW_OK && now_ns >= j->due_at_ns) {
        status = use_turn(j, &error);
        report(s, status, "compaction", &error);
        j->due_at_ns = monotonic_ns() + turn_look_ns(s->store);
    }
    j->rested_at_ns = status == TW_OK ? 0 : monotonic_ns() + RETRY_MIN_NS;
}

static void expire_uploads(service *s)
{
    int64_t before_ns = clock_ns(CLOCK_REALTIME) - (int64_t)s->options.upload_expiry_s * NS_PER_S;
    uint64_t bytes = 0;
    tw_error error;
    tw_status status = store_expire_uploads(s->store, before_ns, &s->compaction, &bytes, &error);
    report(s, status, "removing abandoned uploads", &error);
    s->dead_bytes += bytes;
}

/* New rules apply at the sweep after next, which leaves their commit time to end. */
static void apply_lifecycle(janitor *j)
{
    service *s = j->service;
    if (monotonic_ns() >= j->lifecycle_at_ns) {
        tw_error error;
        expire_result result = {0};
        tw_status status =
            store_apply_lifecycle(s->store, time(NULL), &s->compaction, &result, &error);
        report(s, status, "applying lifecycle rules", &error);
        s->dead_bytes += result.bytes;
        s->totals.expired += result.removed;
        j->lifecycle_at_ns = monotonic_ns() + LIFECYCLE_EVERY_NS;
    }
    if (atomic_exchange(&s->lifecycle_changed, false)) {
        j->lifecycle_at_ns = 0;
    }
}

void *janitor_work(void *argument)
{
    service *s = argument;
    bool takes_turns = s->store->backend->replicated;
    janitor j = {s, .due_at_ns =
                        monotonic_ns() + (takes_turns ? turn_look_ns(s->store) : FIRST_RUN_NS)};
    int64_t expire_ns = MIN((int64_t)s->options.upload_expiry_s * NS_PER_S / 2, EXPIRE_MAX_NS);
    for (; !s->compaction.cancelled; sleep_ns(POLL_NS)) {
        int64_t now_ns = monotonic_ns();
        if (now_ns < j.sweep_at_ns) {
            continue;
        }
        j.sweep_at_ns = now_ns + SWEEP_NS;
        segment_files_sweep(&s->files);
        if (s->store->writable && now_ns >= j.expire_at_ns) {
            expire_uploads(s);
            j.expire_at_ns = now_ns + expire_ns;
        }
        if (s->store->writable) {
            apply_lifecycle(&j);
            (takes_turns ? tend_in_turns : tend_alone)(&j);
        }
    }
    return NULL;
}
