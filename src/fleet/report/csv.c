#include "fleet/report/csv.h"

#include <csv.h>

/* A spreadsheet would take a cell that starts with one of these for a formula. */
static void write_text(FILE *out, const char *text)
{
    buffer cell = {0};
    buffer_printf(&cell, "%s%s", text[0] && strchr("=+-@", text[0]) ? "'" : "", text);
    csv_fwrite(out, cell.data, cell.size);
    fputc(',', out);
    buffer_free(&cell);
}

static void write_numbers(FILE *out, const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fputc(',', out);
        if (isfinite(values[i])) {
            fprintf(out, "%.9g", values[i]);
        }
    }
}

/* The columns that both kinds of row have. */
static void write_start(FILE *out, const group *g, const char *scope, const char *provider,
                        const distribution *d, const layer *reruns)
{
    const char *const texts[] = {g->name.gpu, g->name.workload, g->name.metric, scope, provider};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        write_text(out, texts[i]);
    }
    fprintf(out, "%zu,%zu", d->gpus, d->runs);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        write_numbers(out, (double[]){d->at[i], d->intervals[i].low, d->intervals[i].high}, 3);
    }
    double rerun_gpus = reruns->count ? (double)reruns->count : NAN;
    write_numbers(out, (double[]){d->range, rerun_gpus, reruns->range, reruns->steady_share}, 4);
}

static void write_group(FILE *out, const group *g)
{
    const double *of = g->variance.of;
    const double variation[] = {g->layers[LEVEL_PROVIDER].range,
                                of[LEVEL_PROVIDER],
                                of[LEVEL_GPU],
                                of[LEVEL_RUN],
                                g->regression.r2,
                                g->regression.adjusted_r2};
    write_start(out, g, "all", "", &g->figures, &g->layers[LEVEL_RUN]);
    write_numbers(out, variation, COUNT_OF(variation));
    fprintf(out, ",%s,%zu,,,\n", g->clusters.all.gap > 0 ? "true" : "false", g->slow.count);
}

/* The percentiles of the provider's cheapest offer. */
static const double *least_cost(const analysis *a, const group *g, string_id provider)
{
    static const double unknown[PERCENTILE_COUNT] = {NAN, NAN, NAN};
    bool goodput = strcmp(g->name.metric, METRIC_GOODPUT) == 0;
    FOR_EACH (const workload_cost, w, a->costs) {
        if (!goodput || w->name.setup->workload != g->name.setup->workload) {
            continue;
        }
        FOR_EACH (const offer_cost, c, w->offers) {
            if (c->offer.provider == provider &&
                c->group->name.setup->hardware == g->name.setup->hardware) {
                return c->usd_per_million;
            }
        }
    }
    return unknown;
}

tw_status analysis_write_csv(FILE *out, const analysis *a, tw_error *error)
{
    fputs("gpu,workload,metric,scope,provider,gpus,samples,p5,p5_low,p5_high,p50,p50_low,p50_high,"
          "p95,p95_low,p95_high,range,rerun_gpus,rerun_range,within_2_percent,provider_range,"
          "variance_provider,variance_gpu,variance_run,r2,adjusted_r2,two_clusters,slow_gpus,"
          "usd_per_million_p5,usd_per_million_p50,usd_per_million_p95\n",
          out);
    FOR_EACH (const group, g, a->groups) {
        write_group(out, g);
        FOR_EACH (const provider_figures, p, g->providers) {
            write_start(out, g, "provider", p->name, &p->figures, &p->reruns);
            fputs(",,,,,,,,", out); /* for the columns of a whole group */
            write_numbers(out, least_cost(a, g, p->id), PERCENTILE_COUNT);
            fputc('\n', out);
        }
    }
    return TW_OK;
}
