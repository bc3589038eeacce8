#include "s3/client/outage.h"

#include "base/base.h"
#include "base/clock.h"
#include "base/warning.h"

#include <inttypes.h>
#include <stdlib.h>

/* What passes sooner is no outage. */
#define GLITCH_NS (700 * NS_PER_MS)
#define WARN_EVERY_NS (60 * NS_PER_S)

/* If nobody has asked for this long, the next failure starts another outage. */
#define FORGET_NS (60 * NS_PER_S)

static s3_service *_Atomic services;
static atomic_bool never_waits;
static atomic_bool abandoned;

s3_service *outage_find_service(const char *name)
{
    s3_service *added = NULL;
    for (s3_service *first = services;;) {
        for (s3_service *s = first; s; s = s->next) {
            if (strcmp(s->name, name) == 0) {
                free(added);
                return s;
            }
        }
        if (!added && !(added = calloc(1, sizeof *added + strlen(name) + 1))) {
            return NULL;
        }
        memcpy(added->name, name, strlen(name) + 1);
        added->next = first;
        if (atomic_compare_exchange_strong(&services, &first, added)) {
            return added;
        }
    }
}

void outage_note_answer(s3_service *s)
{
    /* Every request of every thread comes here, so it writes only what changes. */
    if (!s->answered || s->failed_ns) {
        s->answered = true;
        s->failed_ns = 0;
    }
}

bool outage_note_failure(s3_service *s, int64_t since_ns, int64_t limit_ns, const char *cause)
{
    int64_t now_ns = monotonic_ns();
    if (!s->failed_ns || now_ns - s->failed_ns > FORGET_NS) {
        s->down_ns = since_ns;
    }
    s->failed_ns = now_ns;
    int64_t lasted_ns = now_ns - MIN(since_ns, s->down_ns);
    if (!s->answered || lasted_ns >= limit_ns) {
        return false;
    }
    int64_t warned_ns = s->warned_ns;
    if (lasted_ns > GLITCH_NS && (!warned_ns || now_ns - warned_ns > WARN_EVERY_NS) &&
        atomic_compare_exchange_strong(&s->warned_ns, &warned_ns, now_ns)) {
        warning_print("%s; waiting up to %" PRIu64
                      " s more for the outage to end (TENSORWELL_S3_OUTAGE)",
                      cause, divide_up((uint64_t)(limit_ns - lasted_ns), NS_PER_S));
    }
    return true;
}

bool outage_is_seen_since(int64_t since_ns)
{
    for (const s3_service *s = services; s; s = s->next) {
        if (s->answered && s->failed_ns >= since_ns && monotonic_ns() - s->down_ns > GLITCH_NS) {
            return true;
        }
    }
    return false;
}

void outage_never_wait(void)
{
    never_waits = true;
}

bool outage_may_wait(void)
{
    return !never_waits;
}

void tw_abandon_outages(void)
{
    abandoned = true;
}

bool outage_is_abandoned(const s3_service *s)
{
    int64_t now_ns = monotonic_ns();
    return abandoned && s->failed_ns && now_ns - s->failed_ns < FORGET_NS &&
           now_ns - s->down_ns > GLITCH_NS;
}
