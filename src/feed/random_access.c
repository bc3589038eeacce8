#include "feed/random_access.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/warning.h"
#include "feed/open.h"

#include <stdlib.h>

tw_status picker_open(picker *p, const samples_request *request, tw_error *error)
{
    p->stop = (interrupter){request->options->interrupted, request->options->interrupted_context};
    p->fork_generation = fork_generation();
    TRY(samples_open(&p->samples, request, error));
    dataset *d = p->samples.dataset;
    dataset_share_with_children(d);
    /* A loader's caller finds this in its statistics, and a picker has none. */
    tw_transfer_stats stats = {0};
    dataset_add_stats(d, &stats);
    if (stats.fallbacks > 0) {
        warning_print("%s", stats.fallback_reason);
    }
    return TW_OK;
}

static void close_puller(picker *p)
{
    if (p->host_reader) {
        host_reader_close(p->host_reader);
        free(p->host_reader);
        p->host_reader = NULL;
    }
}

void picker_close(picker *p)
{
    if (p->fork_generation == fork_generation()) {
        close_puller(p);
        samples_close(&p->samples);
    }
}

static tw_status find_puller(picker *p, tw_error *error)
{
    /* Its connections and its io_uring are the parent's too, and even closing them would show. */
    if (p->fork_generation != fork_generation()) {
        p->host_reader = NULL;
        p->fork_generation = fork_generation();
        TRY(dataset_after_fork(p->samples.dataset, error));
    }
    if (p->host_reader) {
        return TW_OK;
    }
    p->host_reader = calloc(1, sizeof *p->host_reader);
    tw_status status = p->host_reader
                           ? host_reader_open(p->host_reader, p->samples.dataset, p->stop, error)
                           : fail_memory(error);
    if (status != TW_OK) {
        close_puller(p);
    }
    return status;
}

static tw_status read_samples(picker *p, const uint32_t *numbers, const uint64_t *places,
                              size_t count, int64_t *found, tw_error *error)
{
    samples *s = &p->samples;
    TRY(find_puller(p, error));
    for (unsigned column = 0; column < s->columns; column++) {
        TRY(samples_add_ranges(s, column, numbers, places + column * count, count, 0,
                               &p->host_reader->ranges, error));
    }
    TRY(host_reader_run(p->host_reader, error));
    for (size_t i = 0; i < count; i++) {
        found[i] = labels_of(&s->labels, samples_object(s, numbers[i], 0));
        if (s->fields.labelled) {
            slice text = {pointer_to(places[s->fields.label * count + i]),
                          samples_bytes(s, numbers[i], s->fields.label)};
            TRY(samples_blame(s, numbers[i], s->fields.label,
                              fields_parse_label(text, &found[i], error), error));
        }
    }
    return TW_OK;
}

tw_status picker_read(picker *p, const uint32_t *numbers, const uint64_t *places, size_t count,
                      int64_t *found, tw_error *error)
{
    interrupter outer = interrupt_watch(p->stop);
    tw_status status = read_samples(p, numbers, places, count, found, error);
    interrupt_watch(outer);
    return status;
}
