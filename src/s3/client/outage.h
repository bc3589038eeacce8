/* Waiting out an outage.
 *
 * A service is an S3 endpoint, or whatever gives credentials. The process remembers whether each
 * has ever answered: one that has not is likely a wrong address, and is not waited for.
 *
 * An outage starts at a service's first failure, and ends at its next answer. All requests share
 * that clock, so the clean-up after a request that has given up does not wait as long again. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* The pause after a first failure. */
#define OUTAGE_PAUSE_NS (50 * NS_PER_MS)

typedef struct s3_service {
    struct s3_service *next;
    atomic_bool answered;
    _Atomic int64_t down_ns;   /* when the outage began */
    _Atomic int64_t failed_ns; /* its latest failure, or 0 if there is no outage */
    _Atomic int64_t warned_ns;
    char name[];
} s3_service;

/* It lasts as long as the process. NULL if memory runs out. */
s3_service *outage_find_service(const char *name);

void outage_note_answer(s3_service *s);

/* Notes that a request has been failing since `since_ns`, and returns whether that is to be waited
 * for, given a limit. If so, it warns now and then. */
bool outage_note_failure(s3_service *s, int64_t since_ns, int64_t limit_ns, const char *cause);

/* For work that can be left for later: whether any service is down that has failed since then. */
bool outage_is_seen_since(int64_t since_ns);

/* For a server, whose clients have deadlines of their own. It holds for clients opened later. */
void outage_never_wait(void);
bool outage_may_wait(void);

/* After tw_abandon_outages, whether requests to this service are cancelled because it is down. */
bool outage_is_abandoned(const s3_service *s);
