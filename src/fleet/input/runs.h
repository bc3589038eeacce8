/* How the readers of input files add to a fleet. */
#pragma once

#include "fleet/fleet.h"

/* A run as its source spells it. What is unknown is empty. */
typedef struct run_input {
    slice kind, hardware;
    unsigned gpus;
    json_t *settings; /* name to text, in the order of the names */
    slice gpu, provider, allocation, host, driver, region, instance_type;
    slice price_date, price_terms;
    double usd_per_hour;
    int64_t time_s;
    run_state state;
    health_set health; /* besides what the state implies */
    slice cause;
    bool imported;
    bool host_is_client; /* and so says nothing of where the GPU is */
    bool has_partners;
    double partner_figure;
} run_input;

/* Whether this came before. It is remembered. */
bool runs_seen_before(fleet *f, uint64_t digest);

/* Appends a name like "NVIDIA H100 80GB HBM3 SXM MIG 3g.40gb". */
void hardware_add_name(buffer *name, const char *model, const char *form_factor, const char *mig);

/* Whether the options leave it in. It gives the run the assumed provider, if it has none. */
bool runs_include(const fleet *f, run_input *e);

tw_status runs_add(fleet *f, const run_input *e, tw_error *error);

/* To the run that was added last. */
tw_status runs_add_value(fleet *f, const char *metric, double value, tw_error *error);
