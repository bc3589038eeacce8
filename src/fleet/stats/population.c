#include "fleet/stats/population.h"

#include <stdlib.h>

static int compare_readings(const void *left, const void *right)
{
    const reading *a = left;
    const reading *b = right;
    return a->gpu != b->gpu ? ORDER(a->gpu, b->gpu) : ORDER(a->value, b->value);
}

static int compare_gpus(const void *left, const void *right)
{
    const gpu_runs *a = left;
    const gpu_runs *b = right;
    return a->provider != b->provider ? ORDER(a->provider, b->provider)
                                      : ORDER(a->median, b->median);
}

static gpu_runs sum_up(const fleet *f, const reading *first, size_t runs)
{
    gpu_runs c = {first->gpu, BUFFER_ITEMS(f->owners, gpu_owner)[first->gpu - 1].provider, first,
                  runs};
    c.median = (first[(runs - 1) / 2].value + first[runs / 2].value) / 2;
    for (size_t i = 0; i < runs; i++) {
        double step = first[i].value - c.mean;
        c.mean += step / (double)(i + 1);
        c.squares += step * (first[i].value - c.mean);
    }
    return c;
}

static size_t count_hosts(const population *p, const gpu_runs *gpus, size_t count)
{
    double *hosts = p->scratch;
    for (size_t i = 0; i < count; i++) {
        hosts[i] = BUFFER_ITEMS(p->fleet->owners, gpu_owner)[gpus[i].name - 1].machine;
    }
    sort_numbers(hosts, count);
    size_t squares = 0;
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end == count || hosts[end] > hosts[first] || hosts[first] == 0) {
            squares += (end - first) * (end - first);
            first = end;
        }
    }
    return squares > 0 ? count * count / squares : 0;
}

size_t population_hosts(const population *p, size_t gpus)
{
    return divide_up(gpus * p->hosts, p->count);
}

static void group_by_provider(population *p)
{
    double *medians = p->sorted + p->count;
    for (size_t i = 0; i < p->count; i++) {
        const gpu_runs *c = &p->gpus[i];
        p->sorted[i] = medians[i] = c->median;
        if (i == 0 || c->provider != c[-1].provider) {
            p->providers[p->provider_count++] = (provider_gpus){c->provider, c, &medians[i]};
        }
        p->providers[p->provider_count - 1].count++;
        p->providers[p->provider_count - 1].runs += c->runs;
    }
    for (provider_gpus *h = p->providers; h < p->providers + p->provider_count; h++) {
        h->hosts = count_hosts(p, h->gpus, h->count);
    }
    p->hosts = count_hosts(p, p->gpus, p->count);
}

bool population_open(population *p, const fleet *f, const series *s, pool *memory)
{
    size_t runs = BUFFER_COUNT(s->points, point);
    size_t most = MIN(runs, f->gpus.count);
    *p = (population){f, s, calloc(runs, sizeof(reading)), runs, calloc(most, sizeof(gpu_runs))};
    p->sorted = calloc(2 * most, sizeof(double));
    p->providers = calloc(MIN(most, f->providers.count + 1), sizeof(provider_gpus));
    p->scratch = calloc(most + 1, sizeof(double));
    p->pool = memory;
    if (!p->readings || !p->gpus || !p->sorted || !p->providers || !p->scratch) {
        memory->failed = true;
        return false;
    }
    for (size_t i = 0; i < runs; i++) {
        point one = BUFFER_ITEMS(s->points, point)[i];
        const run *r = fleet_run(f, one.run);
        p->readings[i] = (reading){one.value, r->time_s, run_rental(r), r->gpu, one.run, r->month};
    }
    qsort(p->readings, runs, sizeof(reading), compare_readings);
    for (size_t first = 0, end = 1; end <= runs; end++) {
        if (end == runs || p->readings[end].gpu != p->readings[first].gpu) {
            p->gpus[p->count++] = sum_up(f, &p->readings[first], end - first);
            first = end;
        }
    }
    qsort(p->gpus, p->count, sizeof(gpu_runs), compare_gpus);
    group_by_provider(p);
    sort_numbers(p->sorted, p->count);
    p->median = quantile_of(p->sorted, p->count, 0.5);
    return true;
}

void population_free(population *p)
{
    free(p->readings);
    free(p->gpus);
    free(p->sorted);
    free(p->scratch);
    free(p->providers);
    *p = (population){0};
}

const char *population_provider(const population *p, string_id provider)
{
    return pool_text(p->pool, fleet_provider(p->fleet, provider));
}

series_name population_name(const population *p)
{
    const fleet *f = p->fleet;
    const setup *of = fleet_setup(f, p->series->setup);
    return (series_name){p->series,
                         of,
                         pool_text(p->pool, fleet_label(f, of->hardware)),
                         pool_text(p->pool, fleet_label(f, of->kind)),
                         pool_text(p->pool, fleet_label(f, of->workload)),
                         pool_text(p->pool, fleet_label(f, p->series->metric))};
}
