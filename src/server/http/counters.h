/* What the server counts. admin/metrics.c reports it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define METRICS_OPERATIONS 96
#define METRICS_DURATIONS 12

typedef _Atomic uint64_t counter;

/* One loop's. Only its thread writes them. */
typedef struct loop_counters {
    struct {
        counter by_class[6]; /* the status's first digit */
        counter by_duration[METRICS_DURATIONS + 1];
        counter duration_ns;
    } operations[METRICS_OPERATIONS];
    counter received_bytes;
    counter sent_bytes;
    counter cold_reads;
    counter connections; /* the listener adds to this one too */
} loop_counters;

/* The other threads'. */
typedef struct totals {
    counter refused_connections;
    counter commits;
    counter lost_commits;
    counter compactions;
    counter freed_bytes;
    counter expired;
    counter scrubbed_bytes;
    counter damaged_objects;
    counter scrub_finished_s;
    counter dropped_log_lines;
    counter rdma_bytes;
    counter rdma_clients;
    counter rdma_slots;
} totals;

/* For a counter that only this thread writes. It is quicker than an atomic addition. */
static inline void metrics_add(counter *c, uint64_t amount)
{
    atomic_store_explicit(c, atomic_load_explicit(c, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}
