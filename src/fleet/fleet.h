/* Many machines' measurements, in memory.
 *
 * A run is one record, or one row of a table. Runs compare only within a setup: one kind of
 * record, on one kind of hardware, with equal settings. A series is one metric of one setup.
 * GPUs that work together in a run count as one GPU, named by their UUIDs with "+" between. */
#pragma once

#include "fleet/health.h"
#include "fleet/metrics.h"
#include "fleet/options.h"
#include "fleet/pool.h"
#include "fleet/string_table.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

#define FLEET_RUNS_MAX 5000000
#define FLEET_SERIES_MAX 5000
#define FLEET_PROVIDERS_MAX 5000
#define FLEET_NAME_MAX_BYTES 4000
#define FLEET_VALUE_MAX 1e30

#define UNKNOWN_GPU "Unknown GPU"
#define NO_TIME INT64_MIN
#define DAY_S 86400
#define MONTH_HOURS 730

typedef enum run_state {
    RUN_VALID,
    RUN_DOUBTFUL, /* flagged, or cut short */
    RUN_FAILED,
    RUN_WRONG, /* the GPU computed a wrong result */
} run_state;

typedef struct run {
    int64_t time_s;
    double usd_per_hour;  /* NAN if unknown */
    float partner_figure; /* of a test between hosts: what the partners do at best; else NAN */
    health_set health;
    string_id cause;   /* in `labels`: what a tool said of the problem */
    string_id machine; /* in `machines` */
    string_id gpu;
    string_id provider;
    string_id allocation; /* in `places`, as is the host */
    string_id host;
    string_id driver; /* this and the rest are in `labels` */
    string_id region;
    string_id instance_type;
    string_id price_date;
    string_id price_terms;
    uint32_t setup;
    uint16_t month; /* since January 1970, from 1; or 0 */
    uint8_t state;
    bool imported;  /* from the log of another tool, which says little of where it ran */
    bool candidate; /* of the one machine that is judged against the rest */
} run;

typedef struct point {
    uint32_t run;
    double value;
} point;

typedef struct setup {
    string_id kind; /* in `labels`, as are the next two */
    string_id hardware;
    string_id workload; /* the settings as one text */
    json_t *settings;   /* name to text */
    unsigned gpus;      /* in each run; 0 if unknown */
    buffer series;      /* their indexes, as uint32_t */
} setup;

typedef struct series {
    uint32_t setup;
    string_id metric; /* in `labels` */
    metric_sense sense;
    buffer points; /* of valid runs only, in the order read */
} series;

/* Where a GPU was last seen. */
typedef struct gpu_owner {
    int64_t time_s;
    string_id provider;
    string_id machine;
    bool moved;
} gpu_owner;

typedef struct fleet {
    fleet_options options;
    bool candidate; /* goes to the runs that are added; afterwards, whether a machine is judged */

    string_table gpus;
    string_table providers;
    string_table places;
    string_table machines; /* what reports call a host: its name, else its allocation or its GPU */
    string_table labels;
    string_table setup_keys;
    string_table identities;
    buffer runs;
    buffer setups;
    buffer series;
    buffer owners;      /* for each GPU */
    buffer collectives; /* tests between hosts, until all of them are read */
    buffer sheet;       /* the price sheet's offers, if there is one */

    size_t unread; /* lines and files that may have held a bad result */
    buffer warnings;
    json_t *warning_index; /* by their `what` */
    pool pool;

    /* What is being read. */
    const char *source;
    uint64_t line;
    buffer scratch;
} fleet;

void fleet_free(fleet *f);

/* NULL if the setup lacks the metric. */
const series *setup_series(const fleet *f, const setup *s, const char *metric);

bool fleet_has_metric(const fleet *f, const char *metric);

/* NULL if the setup lacks the setting. */
const char *setup_setting(const setup *s, const char *name);

static inline const run *fleet_run(const fleet *f, size_t index)
{
    return &BUFFER_ITEMS(f->runs, run)[index];
}

static inline const setup *fleet_setup(const fleet *f, size_t index)
{
    return &BUFFER_ITEMS(f->setups, setup)[index];
}

static inline const series *fleet_series(const fleet *f, size_t index)
{
    return &BUFFER_ITEMS(f->series, series)[index];
}

static inline const char *fleet_label(const fleet *f, string_id w)
{
    return string_text(&f->labels, w);
}

static inline const char *fleet_gpu(const fleet *f, string_id id)
{
    return string_text(&f->gpus, id);
}

static inline const char *fleet_provider(const fleet *f, string_id id)
{
    return string_text(&f->providers, id);
}

static inline bool setup_is(const fleet *f, const setup *s, const char *kind)
{
    return strcmp(fleet_label(f, s->kind), kind) == 0;
}

/* Equal for the runs of one allocation. Where that is unknown the host stands in, or the GPU. */
static inline uint64_t run_rental(const run *r)
{
    return r->allocation ? r->allocation : r->host ? r->host : (uint64_t)r->gpu << 32;
}

/* 1 where more is better, and -1 where less is. */
static inline double series_sign(const series *s)
{
    return s->sense == SENSE_LESS ? -1 : 1;
}
