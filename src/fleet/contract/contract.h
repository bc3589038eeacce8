/* What a fleet must deliver, as docs/guides/contracts.md describes it. */
#pragma once

#include "fleet/fleet.h"

#define CONTRACT_LINES_MAX 10000
#define CONTRACT_LINE_MAX_BYTES 8192
#define CONTRACT_SETTINGS_MAX 64

typedef enum clause_scope {
    SCOPE_PERCENTILE, /* over allocations, which are a sample */
    SCOPE_EVERY_GPU,
    SCOPE_SPREAD, /* between the GPUs of each host, in percent */
} clause_scope;

/* A limit on a metric, or on cost. */
typedef struct clause {
    const char *metric;
    double percentile;
    double limit;
    double sign;  /* 1 for a floor, -1 for a ceiling */
    bool of_cost; /* then the metric is the goodput */
    int line;
    clause_scope scope;
} clause;

typedef struct required_setting {
    const char *kind;
    const char *name;
    const char *value;
    int line;
} required_setting;

/* A text that the contract does not give is NULL, and a number 0. */
typedef struct contract {
    const char *path;
    const char *gpu, *provider, *region, *instance_type, *driver;
    required_setting settings[CONTRACT_SETTINGS_MAX];
    size_t setting_count;

    double gpus_per_host;
    double hosts;
    health_set allowed, forbidden;

    bool sequential;
    double allocations;
    double confidence_percent;
    clause clauses[FLEET_CHOICES_MAX];
    size_t clause_count;

    const char *terms;
    double capacity;

    bool on_new_uuid, on_new_host, on_new_driver;
    double max_age_days;
    double drop_percent;

    pool texts; /* owns them */
} contract;

/* Free it after a failure too. */
tw_status contract_read(const char *path, contract *c, tw_error *error);
void contract_free(contract *c);

/* Whether it asks something of every host, as for a cluster that was delivered. */
bool contract_is_for_cluster(const contract *c);

/* Refuses the metrics and settings that neither Tensorwell nor the records know. */
tw_status contract_check(const contract *c, const fleet *f, tw_error *error);

/* Whether the setup has the contract's GPU, and the settings that it gives for that kind. */
bool contract_covers_setup(const contract *c, const fleet *f, const setup *s);
