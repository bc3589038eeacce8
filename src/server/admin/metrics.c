#include "server/admin/metrics.h"

#include "base/clock.h"
#include "base/io.h"
#include "s3/client/client.h"
#include "server/http/reply.h"

#include <inttypes.h>

static const int64_t duration_bounds_us[METRICS_DURATIONS] = {
    100, 300, 1000, 3000, 10000, 30000, 100000, 300000, 1000000, 3000000, 10000000, 60000000};

void metrics_record(loop_counters *m, const request *r, const outcome *result)
{
    const service *s = r->service;
    size_t index = r->operation ? (size_t)(r->operation - s->operations) : s->operation_count;
    size_t bound = 0;
    while (bound < METRICS_DURATIONS &&
           result->duration_ns > duration_bounds_us[bound] * NS_PER_US) {
        bound++;
    }
    metrics_add(&m->operations[index].by_class[result->status / 100], 1);
    metrics_add(&m->operations[index].by_duration[bound], 1);
    metrics_add(&m->operations[index].duration_ns, (uint64_t)result->duration_ns);
    metrics_add(&m->sent_bytes, result->sent_bytes);
}

/* Adds up the counter that the first loop has at `first`. */
static uint64_t sum_of(const service *s, const counter *first)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < s->options.threads; i++) {
        sum += *(const counter *)((const char *)first + i * sizeof(loop_counters));
    }
    return sum;
}

static const char *name_of(const service *s, size_t index)
{
    return index < s->operation_count ? s->operations[index].name : "Unknown";
}

static void add_family(buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP tensorwell_%s %s\n# TYPE tensorwell_%s %s\n", name, help, name,
                  type);
}

static void add_value(buffer *out, const char *name, const char *help, uint64_t value)
{
    add_family(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    buffer_printf(out, "tensorwell_%s %" PRIu64 "\n", name, value);
}

static void add_requests(const service *s, buffer *out)
{
    static const char *const classes[] = {"cut_off", "1xx", "2xx", "3xx", "4xx", "5xx"};
    add_family(out, "requests_total", "counter", "Requests that have ended.");
    for (size_t i = 0; i <= s->operation_count; i++) {
        for (size_t c = 0; c < COUNT_OF(classes); c++) {
            uint64_t count = sum_of(s, &s->counters->operations[i].by_class[c]);
            if (count > 0) {
                buffer_printf(
                    out, "tensorwell_requests_total{operation=\"%s\",status=\"%s\"} %" PRIu64 "\n",
                    name_of(s, i), classes[c], count);
            }
        }
    }
}

static void add_durations(const service *s, size_t index, buffer *out)
{
    const char *prefix = "tensorwell_request_duration_seconds";
    const char *name = name_of(s, index);
    uint64_t total_ns = sum_of(s, &s->counters->operations[index].duration_ns);
    uint64_t count = 0;
    for (size_t b = 0; total_ns > 0 && b <= METRICS_DURATIONS; b++) {
        count += sum_of(s, &s->counters->operations[index].by_duration[b]);
        buffer_printf(out, "%s_bucket{operation=\"%s\",le=\"", prefix, name);
        if (b < METRICS_DURATIONS) {
            buffer_printf(out, "%g\"} %" PRIu64 "\n", (double)duration_bounds_us[b] / 1e6, count);
        } else {
            buffer_printf(out, "+Inf\"} %" PRIu64 "\n", count);
            buffer_printf(out, "%s_sum{operation=\"%s\"} %.6f\n", prefix, name,
                          (double)total_ns / 1e9);
            buffer_printf(out, "%s_count{operation=\"%s\"} %" PRIu64 "\n", prefix, name, count);
        }
    }
}

s3_code get_metrics(request *r)
{
    const service *s = r->service;
    const loop_counters *first = s->counters;
    buffer *out = &r->reply.body;
    reply_header_word(r, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    add_requests(s, out);
    add_family(out, "request_duration_seconds", "histogram",
               "From the headers to the reply's end.");
    for (size_t i = 0; i <= s->operation_count; i++) {
        add_durations(s, i, out);
    }
    uint64_t free_bytes = 0;
    io_space(s->store->folder_fd, &free_bytes, &(uint64_t){0});
    add_value(out, "received_bytes_total", "Of requests' bodies.",
              sum_of(s, &first->received_bytes));
    add_value(out, "sent_bytes_total", "Of whole replies' bodies.", sum_of(s, &first->sent_bytes));
    add_value(out, "cold_reads_total", "Reads that a network thread passed on rather than wait.",
              sum_of(s, &first->cold_reads));
    add_value(out, "connections", "Open now.", service_connections(s));
    add_value(out, "refused_connections_total", "Past the limit.", s->totals.refused_connections);
    add_value(out, "buffered_bytes", "Memory that bodies take now.", s->buffered_bytes);
    add_value(out, "commits_total", "Each makes many writes durable.", s->totals.commits);
    if (s->rdma) {
        add_value(out, "ucx_bytes_total", "Moved by UCX, on any transport.", s->totals.rdma_bytes);
        add_value(out, "ucx_connections", "Open now, or awaited.", s->totals.rdma_clients);
        add_value(out, "ucx_buffers", "Of 1 MiB, that requests hold now.", s->totals.rdma_slots);
    }
    if (store_is_remote(s->store)) {
        remote_info remote = s->store->backend->segments->describe(s->store);
        add_value(out, "lost_commits_total", "Tries at which another node was first.",
                  s->totals.lost_commits);
        add_value(out, "engine_requests_total", "To the shared store's S3 back end.",
                  remote.client->counts.requests);
        add_value(out, "cached_bytes", "Of the shared store, on this node.", remote.cached_bytes);
    }
    add_value(out, "compactions_total", "That have ended.", s->totals.compactions);
    add_value(out, "compaction_freed_bytes_total", "Of disk.", s->totals.freed_bytes);
    add_value(out, "expired_total", "Objects, versions and uploads that lifecycle rules removed.",
              s->totals.expired);
    add_value(out, "scrubbed_bytes_total", "Read and verified.", s->totals.scrubbed_bytes);
    add_value(out, "damaged_objects", "That scrubbing cannot read, in this pass or the last.",
              s->totals.damaged_objects);
    add_value(out, "scrub_finished_timestamp_seconds", "When the last pass ended, or 0.",
              s->totals.scrub_finished_s);
    add_value(out, "disk_free_bytes", "On the store's file system.", free_bytes);
    add_value(out, "access_log_dropped_total", "Lines that could not be written.",
              s->totals.dropped_log_lines);
    return S3_OK;
}

/* It reads the catalog, so that a server that has lost its store says so. */
s3_code get_health(request *r)
{
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    r->reply.status = r->service->stopping ? 503 : 200;
    reply_header_word(r, "Content-Type", "text/plain");
    buffer_add_text(&r->reply.body, r->service->stopping ? "stopping\n" : "ok\n");
    return S3_OK;
}
