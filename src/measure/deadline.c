#include "measure/deadline.h"

#include "base/clock.h"
#include "base/threads.h"
#include "record/record.h"

#define POLL_NS (50 * NS_PER_MS)
#define GRACE_PERIOD_NS (2 * NS_PER_S)

static atomic_bool left_threads;

static bool join_within(pthread_t thread, int64_t ns)
{
    struct timespec until = timespec_of(clock_ns(CLOCK_REALTIME) + ns);
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

deadline_outcome deadline_run(void *(*work)(void *), void *context, double seconds, const task *t,
                              atomic_bool *stop, bool *stuck)
{
    *stuck = false;
    pthread_t thread = 0;
    if (thread_start(&thread, work, context, NULL) != TW_OK) {
        work(context);
        return DEADLINE_MET;
    }
    int64_t end_ns = monotonic_ns() + (int64_t)(seconds * NS_PER_S);
    while (!t->cancelled && monotonic_ns() < end_ns) {
        if (join_within(thread, POLL_NS)) {
            return DEADLINE_MET;
        }
    }
    *stop = true;
    if (!join_within(thread, GRACE_PERIOD_NS)) {
        *stuck = true;
        left_threads = true;
    }
    return t->cancelled ? DEADLINE_CANCELLED : DEADLINE_PASSED;
}

void deadline_note(json_t *record, deadline_outcome outcome, double seconds, const char *silent)
{
    if (outcome == DEADLINE_CANCELLED) {
        record_note(record, NULL, "The run was interrupted.");
    } else if (outcome == DEADLINE_PASSED && silent) {
        record_note(record, NULL, "The deadline of %g s passed, and %s does not answer.", seconds,
                    silent);
    } else if (outcome == DEADLINE_PASSED) {
        record_note(record, NULL, "The deadline of %g s passed.", seconds);
    }
    if (outcome != DEADLINE_MET) {
        record_set_partial(record);
    }
}

bool deadline_left_threads(void)
{
    return left_threads;
}
