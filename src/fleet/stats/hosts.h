/* The hosts of a fleet: how many GPUs each has, what it costs, and what is wrong with it. */
#pragma once

#include "fleet/fleet.h"

#define HOST_REASONS_MAX 16

/* From the mildest to the gravest. */
typedef enum host_action {
    HOST_KEEP,
    HOST_WATCH,
    HOST_RETEST,
    HOST_REPLACE,
    HOST_ACTIONS,
} host_action;

extern const char *const host_action_names[HOST_ACTIONS];

typedef struct host_reason {
    double weight; /* its action, for sorting */
    const char *text;
} host_reason;

typedef struct host {
    const char *name;
    const char *provider;
    size_t gpus; /* the most that any one kind of test has seen */
    double
        usd_per_month; /* what the provider charges, and none of the buyer's other costs; or NAN */
    host_action action;
    bool faulty;     /* by its health, whatever its speed */
    bool log_faulty; /* the same, by another tool's log */
    buffer reasons;  /* of host_reason, the gravest first once the list is closed */
    size_t more_reasons;
} host;

typedef struct host_rules {
    const uint8_t *counted; /* for each run; NULL for all */
    health_set faults;
    const char *terms; /* of the offer to price by, or NULL */
} host_rules;

typedef struct host_list {
    const fleet *fleet;
    pool *pool;
    buffer hosts;
    size_t counts[HOST_ACTIONS]; /* once it is closed */

    /* Until it is closed. */
    uint32_t *of_run;  /* each run's host, from 1; or 0 if the run does not count */
    bool *faulty_gpus; /* for each GPU */
} host_list;

/* Lists the hosts, with what their health says of them. Close it after a failure too. */
tw_status hosts_open(host_list *list, const fleet *f, const host_rules *rules, pool *memory,
                     tw_error *error);

/* NULL if the run does not count. */
host *hosts_of_run(const host_list *list, size_t index);

/* Adds a reason for an action. */
void hosts_note(host_list *list, host *h, host_action action, const char *format, ...)
    PRINTF_LIKE(4);

/* The subject of a sentence about a run, such as "GPU 3" or "The host". */
const char *hosts_subject(const host_list *list, const run *r);

/* Sorts the hosts, the gravest action first, and leaves them to the pool. */
void hosts_close(host_list *list);

/* Of the hosts with this action or a graver one. NAN if one of them has no price. */
double hosts_usd_per_month(const host_list *list, host_action least);
