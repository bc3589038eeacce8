/* Runs are of one host if they have its name and its provider. A run that names no provider, as a
 * tool's log does not, goes to the first provider that has a host of that name.
 *
 * A problem of health stands until a later run of the same GPU and setup is free of it. */
#include "fleet/stats/hosts.h"

#include "base/text.h"
#include "fleet/input/prices.h"

#include <stdarg.h>

const char *const host_action_names[HOST_ACTIONS] = {"keep", "watch", "retest", "replace"};

typedef struct entry {
    uint32_t host, setup, gpu, run;
} entry;

host *hosts_of_run(const host_list *list, size_t index)
{
    return list->of_run[index] ? &BUFFER_ITEMS(list->hosts, host)[list->of_run[index] - 1] : NULL;
}

void hosts_note(host_list *list, host *h, host_action action, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    FOR_EACH (const host_reason, known, h->reasons) {
        if (strcmp(known->text, text) == 0) {
            return;
        }
    }
    if (action > h->action || BUFFER_COUNT(h->reasons, host_reason) < HOST_REASONS_MAX) {
        host_reason one = {action, pool_text(list->pool, text)};
        LIST_ADD(h->reasons, one);
    } else {
        h->more_reasons++;
    }
    h->action = MAX(h->action, action);
}

const char *hosts_subject(const host_list *list, const run *r)
{
    const char *name = fleet_gpu(list->fleet, r->gpu);
    const char *machine = string_text(&list->fleet->machines, r->machine);
    slice rest = slice_of(name);
    if (r->imported && strcmp(name, machine) == 0) {
        return "The host";
    }
    return text_skip(&rest, machine) && slice_starts_with(rest, slice_of(" GPU ")) ? rest.data + 1
                                                                                   : name;
}

static string_id provider_of(const fleet *f, const run *r)
{
    return r->provider ? r->provider : BUFFER_ITEMS(f->owners, gpu_owner)[r->gpu - 1].provider;
}

static bool assign_runs(host_list *list, const host_rules *rules, buffer *entries)
{
    const fleet *f = list->fleet;
    string_id *first_provider = calloc(f->machines.count + 1, sizeof *first_provider);
    if (!first_provider) {
        return false;
    }
    FOR_EACH (const run, r, f->runs) {
        first_provider[r->machine] =
            first_provider[r->machine] ? first_provider[r->machine] : r->provider;
    }
    string_table keys = {0};
    for (uint32_t i = 0; i < BUFFER_COUNT(f->runs, run); i++) {
        const run *r = fleet_run(f, i);
        if (rules->counted && !rules->counted[i]) {
            continue;
        }
        string_id key[2] = {r->machine,
                            provider_of(f, r) ? provider_of(f, r) : first_provider[r->machine]};
        char digits[2 * sizeof key];
        hex_encode(key, sizeof key, digits);
        list->of_run[i] = string_add(&keys, (slice){digits, sizeof digits});
        if (list->of_run[i] > BUFFER_COUNT(list->hosts, host)) {
            /* The names are the fleet's own, until a host has something to report. */
            host h = {string_text(&f->machines, key[0]), fleet_provider(f, key[1]),
                      .usd_per_month = NAN};
            LIST_ADD(list->hosts, h);
        }
        entry e = {list->of_run[i], r->setup, r->gpu, i};
        LIST_ADD(*entries, e);
    }
    bool whole = !keys.failed && !list->hosts.failed && !entries->failed;
    string_free(&keys);
    free(first_provider);
    return whole;
}

static int compare_entries(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    int order = ORDER(a->host, b->host);
    order = order ? order : ORDER(a->setup, b->setup);
    order = order ? order : ORDER(a->gpu, b->gpu);
    return order ? order : ORDER(a->run, b->run);
}

static void note_problem(host_list *list, host *h, const run *r, health_kind kind, bool is_fault)
{
    const char *cause = fleet_label(list->fleet, r->cause);
    bool blamed = !(r->partner_figure <= 0);
    host_action action = is_fault && blamed                      ? HOST_REPLACE
                         : is_fault || kind == HEALTH_INCOMPLETE ? HOST_RETEST
                                                                 : HOST_WATCH;
    hosts_note(list, h, action, "%s %s%s%s%s.%s", hosts_subject(list, r),
               health_problems[kind].predicate, cause[0] ? " (" : "", cause, cause[0] ? ")" : "",
               blamed ? "" : " Its partner may be at fault, so test it with another host.");
    h->faulty |= is_fault;
    h->log_faulty |= is_fault && r->imported;
    list->faulty_gpus[r->gpu] |= is_fault;
}

/* The entries are the runs of one GPU in one setup. */
static void judge_health(host_list *list, const host_rules *rules, const entry *first,
                         const entry *end)
{
    int64_t latest_s = NO_TIME;
    for (const entry *e = first; e < end; e++) {
        const run *r = fleet_run(list->fleet, e->run);
        latest_s = r->state == RUN_VALID ? MAX(latest_s, r->time_s) : latest_s;
    }
    health_set noted = 0;
    for (const entry *e = first; e < end; e++) {
        const run *r = fleet_run(list->fleet, e->run);
        bool outdated = r->time_s != NO_TIME && r->time_s < latest_s;
        health_set standing = r->health & (outdated ? HEALTH_LASTING : ~0U) & ~noted;
        for (health_kind kind = 0; standing >> kind; kind++) {
            if (standing & HEALTH_BIT(kind)) {
                note_problem(list, hosts_of_run(list, e->run), r, kind,
                             rules->faults & HEALTH_BIT(kind));
            }
        }
        noted |= standing;
    }
}

/* The entries are the runs of one host. */
static void describe_host(host_list *list, const host_rules *rules, const entry *first,
                          const entry *end)
{
    const fleet *f = list->fleet;
    host *h = hosts_of_run(list, first->run);
    string_id provider = string_find(&f->providers, slice_of(h->provider));
    double rate = NAN;
    size_t gpus = 0;
    for (const entry *e = first, *start = first; e < end; e++) {
        bool ends_setup = e + 1 == end || e[1].setup != e->setup;
        if (ends_setup || e[1].gpu != e->gpu) {
            judge_health(list, rules, start, e + 1);
            gpus += fleet_setup(f, e->setup)->gpus;
            start = e + 1;
        }
        if (ends_setup) {
            rate = isnan(rate) ? run_usd_per_hour(f, fleet_run(f, e->run), provider, rules->terms)
                               : rate;
            h->gpus = MAX(h->gpus, gpus);
            gpus = 0;
        }
    }
    h->usd_per_month = h->gpus > 0 ? rate * (double)h->gpus * MONTH_HOURS : NAN;
}

tw_status hosts_open(host_list *list, const fleet *f, const host_rules *rules, pool *memory,
                     tw_error *error)
{
    *list =
        (host_list){f, memory, .of_run = calloc(BUFFER_COUNT(f->runs, run) + 1, sizeof(uint32_t)),
                    .faulty_gpus = calloc(f->gpus.count + 1, sizeof(bool))};
    buffer entries = {0};
    bool ready = list->of_run && list->faulty_gpus && assign_runs(list, rules, &entries);
    entry *all = BUFFER_ITEMS(entries, entry);
    size_t count = ready ? BUFFER_COUNT(entries, entry) : 0;
    if (count > 0) {
        qsort(all, count, sizeof *all, compare_entries);
    }
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end == count || all[end].host != all[first].host) {
            describe_host(list, rules, all + first, all + end);
            first = end;
        }
    }
    buffer_free(&entries);
    return ready ? TW_OK : fail_memory(error);
}

static int compare_hosts(const void *left, const void *right)
{
    const host *a = left;
    const host *b = right;
    int order = ORDER(b->action, a->action);
    if (order || a->action == HOST_KEEP) {
        return order;
    }
    order = ORDER(b->faulty, a->faulty);
    order = order ? order : strverscmp(a->name, b->name);
    return order ? order : strcmp(a->provider, b->provider);
}

void hosts_close(host_list *list)
{
    FOR_EACH (host, h, list->hosts) {
        list->counts[h->action]++;
        if (h->action != HOST_KEEP) {
            h->name = pool_text(list->pool, h->name);
            h->provider = pool_text(list->pool, h->provider);
            LIST_SORT(h->reasons, host_reason, weight, -1, text);
            h->reasons = pool_keep(list->pool, h->reasons);
        }
    }
    if (list->hosts.size > 0) {
        qsort(list->hosts.data, BUFFER_COUNT(list->hosts, host), sizeof(host), compare_hosts);
        list->hosts = pool_keep(list->pool, list->hosts);
    }
    free(list->of_run);
    free(list->faulty_gpus);
    list->of_run = NULL;
    list->faulty_gpus = NULL;
}

double hosts_usd_per_month(const host_list *list, host_action least)
{
    double sum = 0;
    FOR_EACH (const host, h, list->hosts) {
        sum += h->action >= least ? h->usd_per_month : 0;
    }
    return sum;
}
