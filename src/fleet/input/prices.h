/* Offers: what a provider charges for a GPU, and on what terms. */
#pragma once

#include "fleet/fleet.h"

#define OFFERS_MAX 1000

/* The ids are the fleet's, so that they compare with those of runs. */
typedef struct offer {
    string_id provider;
    string_id gpu; /* words that the hardware's name must have; 0 for any */
    string_id terms;
    int64_t date_s;
    uint64_t line; /* of the sheet; 0 for a price from a record */
    double usd_per_hour;
    double commitment_months; /* NAN if unknown, as is the capacity */
    double capacity;
    double usable_hours;
    double egress_usd_per_hour;
    double overhead;
    double gpus; /* behind a server whose records name none */
} offer;

/* Adds a price sheet's rows to the fleet's `sheet`. */
tw_status prices_read(fleet *f, const char *path, tw_error *error);

/* A new list of the offers for each provider that has runs of the series: the sheet's
 * latest on each of the terms, or else the latest prices in the records. */
buffer offers_find(const fleet *f, const series *s);

/* What the provider charges for one GPU of the run: by the sheet's only offer, or by the one on
 * these terms (NULL for the run's own), or else by the record. NAN if that is unknown. */
double run_usd_per_hour(const fleet *f, const run *r, string_id provider, const char *terms);

/* The GPUs that one run pays for. */
double offer_gpus(const offer *o, const setup *s);

/* What an hour of use costs for each GPU, with idle hours, overhead and egress. */
double offer_hourly(const offer *o);

/* Infinite for a rate of 0. */
double usd_per_million(const offer *o, const setup *s, double tokens_per_s);
