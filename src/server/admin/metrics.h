/* Counters for Prometheus. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define METRICS_OPERATIONS 48
#define METRICS_DURATIONS 12

/* For a request whose client went away, or was sent away, before the reply's end. */
#define STATUS_CUT_OFF 0

typedef _Atomic uint64_t counter;

/* One loop's. Only its thread writes them. */
typedef struct metrics {
    struct {
        counter by_class[6]; /* the status's first digit */
        counter by_duration[METRICS_DURATIONS + 1];
        counter duration_ns;
    } operations[METRICS_OPERATIONS];
    counter received_bytes;
    counter sent_bytes;
    counter waits;
} metrics;

/* The other threads'. */
typedef struct totals {
    counter refused_connections;
    counter commits;
    counter lost_commits;
    counter compactions;
    counter freed_bytes;
    counter loops_ended;
    counter rdma_bytes;
    counter rdma_clients;
    counter rdma_turns;
} totals;

typedef struct outcome {
    unsigned status;
    uint64_t sent_bytes;
    int64_t duration_ns;
} outcome;

static inline void metrics_add(counter *c, uint64_t amount)
{
    atomic_store_explicit(c, atomic_load_explicit(c, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

struct operation;

/* `o` may be NULL. */
void metrics_record(metrics *m, const struct operation *o, const outcome *result);
