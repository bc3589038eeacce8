/* Finds the slow hosts from tests between hosts.
 *
 * A test runs at the speed of its slowest host. So a host's figure is that of its best test: a good
 * host is fast with any good partner, and a bad one with none. A test that broke counts as 0.
 *
 * A test is explained if one of its hosts never did much better. One that is not, such as a bad
 * cable between two good hosts, counts against all of its hosts.
 *
 * A slow figure is the host's own fault only if it had partners that did better elsewhere. So each
 * run also has the figure of the best such partners. */
#include "fleet/input/collectives.h"

#define EXPLAINED_SHARE 0.9

/* One host, in the tests of one shape. */
typedef struct standing {
    const collective_member *best;
    const collective_member *unexplained; /* the worst such */
    double partner_figure;
} standing;

static double score_of(const collective_member *m)
{
    return m->state == RUN_VALID ? m->gb_per_s : 0;
}

static bool is_worse(const collective_member *a, const collective_member *b)
{
    return score_of(a) != score_of(b) ? score_of(a) < score_of(b) : a->state > b->state;
}

/* `ids` has the index of each member's standing. */
static void weigh_test(const collective_member *test, const string_id *ids, standing *all)
{
    double least = INFINITY;
    double second = INFINITY;
    for (size_t i = 0; i < test->hosts; i++) {
        double best = score_of(all[ids[i]].best);
        second = fmin(second, fmax(least, best));
        least = fmin(least, best);
    }
    for (size_t i = 0; i < test->hosts; i++) {
        standing *s = &all[ids[i]];
        s->partner_figure = fmax(s->partner_figure, score_of(s->best) == least ? second : least);
        if (score_of(test) < EXPLAINED_SHARE * least &&
            (!s->unexplained || is_worse(&test[i], s->unexplained))) {
            s->unexplained = &test[i];
        }
    }
}

static tw_status add_standing(tool_log *log, const standing *s, tw_error *error)
{
    const fleet *f = log->fleet;
    const collective_member *m = s->unexplained ? s->unexplained : s->best;
    log_run r = {-1,
                 .model = log_name_of(slice_of(fleet_label(f, m->model))),
                 .cause = log_name_of(slice_of(fleet_label(f, m->cause))),
                 .state = m->state,
                 .has_partners = m->hosts > 1,
                 .partner_figure = s->unexplained ? 0 : s->partner_figure};
    log->host = log_name_of(slice_of(fleet_label(f, m->host)));
    json_object_clear(log->settings);
    if (m->collective) {
        log_set(log, "collective", "%s", fleet_label(f, m->collective));
    }
    log_set(log, "hosts", "%u", m->hosts);
    log_set(log, "max_bytes", "%.0f", m->max_bytes);
    const char *metric = m->hosts == 1   ? "nccl_host_gb_per_s"
                         : m->hosts == 2 ? "nccl_pair_gb_per_s"
                                         : "nccl_group_gb_per_s";
    return log_add_result(log, &r, metric, m->gb_per_s, error);
}

static tw_status settle(fleet *f, string_id *ids, standing *all, tw_error *error)
{
    const collective_member *members = BUFFER_ITEMS(f->collectives, collective_member);
    size_t count = BUFFER_COUNT(f->collectives, collective_member);
    string_table keys = {0};
    for (size_t i = 0; i < count; i++) {
        const collective_member *m = &members[i];
        char key[128];
        /* A test on one host needs no comparing, so each is a run of its own. */
        snprintf(key, sizeof key, "%u %u %u %g %zu", m->host, m->collective, m->hosts, m->max_bytes,
                 m->hosts == 1 ? i : 0);
        standing *s = &all[ids[i] = string_add(&keys, slice_of(key))];
        s->best = !s->best || score_of(m) > score_of(s->best) ||
                          (score_of(s->best) == 0 && m->state > s->best->state)
                      ? m
                      : s->best;
    }
    for (size_t i = 0; i < count; i += members[i].hosts) {
        weigh_test(&members[i], &ids[i], all);
    }
    tool_log log = {f, &(tool){"nccl"}, .settings = json_object()};
    tw_status status = keys.failed ? fail_memory(error) : TW_OK;
    for (string_id id = 1; status == TW_OK && id <= keys.count; id++) {
        status = add_standing(&log, &all[id], error);
    }
    json_decref(log.settings);
    string_free(&keys);
    return status;
}

tw_status collectives_settle(fleet *f, tw_error *error)
{
    size_t count = BUFFER_COUNT(f->collectives, collective_member);
    string_id *ids = calloc(count + 1, sizeof *ids);
    standing *all = calloc(count + 1, sizeof *all);
    f->source = "the logs of nccl-tests";
    tw_status status =
        ids && all && !f->collectives.failed ? settle(f, ids, all, error) : fail_memory(error);
    free(ids);
    free(all);
    buffer_clear(&f->collectives);
    return status;
}
