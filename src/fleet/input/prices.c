#include "fleet/input/prices.h"

#include "base/clock.h"
#include "fleet/warnings.h"
#include "record/cell.h"
#include "record/table.h"

#include <errno.h>
#include <math.h>

enum {
    PROVIDER,
    GPU,
    TERMS,
    DATE,
    RATE,
    COMMITMENT,
    USABLE_HOURS,
    EGRESS_RATE,
    EGRESS_AMOUNT,
    OVERHEAD,
    CAPACITY,
    GPUS,
    NOTES,
};

static const table_column columns[] = {
    [PROVIDER] = {"provider", true},
    [GPU] = {"gpu|gpu_model"},
    [TERMS] = {"terms"},
    [DATE] = {"date"},
    [RATE] = {"usd_per_hour|usd_per_gpu_hour|price_per_hour|hourly_rate|price", true},
    [COMMITMENT] = {"commitment_months|commitment"},
    [USABLE_HOURS] = {"usable_hours"},
    [EGRESS_RATE] = {"egress_usd_per_gb"},
    [EGRESS_AMOUNT] = {"egress_gb_per_hour"},
    [OVERHEAD] = {"overhead_percent"},
    [CAPACITY] = {"capacity|zone_capacity"},
    [GPUS] = {"server_gpus"},
    [NOTES] = {"notes|note|comment"},
};

static tw_status read_amount(const table *t, size_t column, double low, double high, double unset,
                             double *value, tw_error *error)
{
    TRY(table_number(t, column, value, error));
    if (*value < low || *value > high || (isnan(*value) && columns[column].required)) {
        char problem[64];
        snprintf(problem, sizeof problem, "must be from %g to %.0f", low, high);
        return table_fail(t, column, problem, error);
    }
    *value = isnan(*value) ? unset : *value;
    return TW_OK;
}

static string_id id_of(string_table *g, const table *t, size_t column)
{
    slice text = table_cell(t, column);
    return cell_is_missing(text) ? 0 : string_add(g, text);
}

static tw_status read_offer(fleet *f, const table *t, offer *o, tw_error *error)
{
    double egress_rate = 0;
    double egress_amount = 0;
    int64_t ns = 0;
    *o = (offer){id_of(&f->providers, t, PROVIDER), id_of(&f->labels, t, GPU),
                 id_of(&f->labels, t, TERMS), .line = table_line(t)};
    if (!o->provider) {
        return table_fail(t, PROVIDER, "names no provider", error);
    }
    TRY(table_time(t, DATE, &ns, error));
    TRY(read_amount(t, RATE, 1e-4, 1e6, NAN, &o->usd_per_hour, error));
    TRY(read_amount(t, COMMITMENT, 0, 1200, NAN, &o->commitment_months, error));
    TRY(read_amount(t, USABLE_HOURS, 1, 744, MONTH_HOURS, &o->usable_hours, error));
    TRY(read_amount(t, EGRESS_RATE, 0, 1e3, 0, &egress_rate, error));
    TRY(read_amount(t, EGRESS_AMOUNT, 0, 1e6, 0, &egress_amount, error));
    TRY(read_amount(t, OVERHEAD, 0, 1e3, 0, &o->overhead, error));
    TRY(read_amount(t, CAPACITY, 0, 1e8, NAN, &o->capacity, error));
    TRY(read_amount(t, GPUS, 1, 1e4, NAN, &o->gpus, error));
    if (egress_rate > 0 && cell_is_missing(table_cell(t, EGRESS_AMOUNT))) {
        fleet_warn_here(f, "price_sheet", "Egress prices with no egress_gb_per_hour, not counted");
    }
    o->date_s = ns == TABLE_NO_TIME ? NO_TIME : ns / NS_PER_S;
    o->usable_hours = fmin(o->usable_hours, MONTH_HOURS);
    o->egress_usd_per_hour = egress_rate * egress_amount;
    o->overhead /= 100;
    return TW_OK;
}

static bool same_terms(const offer *a, const offer *b)
{
    return a->provider == b->provider && a->terms == b->terms &&
           (a->commitment_months == b->commitment_months ||
            (isnan(a->commitment_months) && isnan(b->commitment_months)));
}

static tw_status add_offer(fleet *f, const table *t, tw_error *error)
{
    f->line = table_line(t);
    if (table_row_is_cut_off(t)) {
        fleet_warn_here(f, "cut_off", "Last lines that are cut off, left out");
        return TW_OK;
    }
    offer o;
    TRY(read_offer(f, t, &o, error));
    FOR_EACH (const offer, other, f->sheet) {
        if (same_terms(&o, other) && o.gpu == other->gpu && o.date_s == other->date_s) {
            fleet_warn_here(f, "duplicate", "Duplicate offers, counted once");
            return offer_hourly(&o) == offer_hourly(other)
                       ? TW_OK
                       : table_fail(t, PROVIDER,
                                    "has another price for the same GPU, terms and date above",
                                    error);
        }
    }
    if (BUFFER_COUNT(f->sheet, offer) == OFFERS_MAX) {
        return fail(error, TW_INVALID, "%s has over %d offers", f->source, OFFERS_MAX);
    }
    LIST_ADD(f->sheet, o);
    return f->sheet.failed ? fail_memory(error) : TW_OK;
}

tw_status prices_read(fleet *f, const char *path, tw_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        return fail_errno(error, errno, "%s", path);
    }
    f->source = path;
    table *t = NULL;
    tw_status status = table_open(file, path, columns, COUNT_OF(columns), &t, error);
    const char *heading = NULL;
    for (size_t at = 0; status == TW_OK && (heading = table_other_heading(t, &at));) {
        fleet_warn(f, "price_sheet", "Unknown columns in the price sheet, not used", "%s", heading);
    }
    for (bool found = true; status == TW_OK && found;) {
        status = table_next(t, &found, error);
        status = status == TW_OK && found ? add_offer(f, t, error) : status;
    }
    table_close(t);
    fclose(file);
    return status == TW_OK && f->sheet.size == 0 ? fail(error, TW_INVALID, "%s has no offers", path)
                                                 : status;
}

/* A row that names the GPU comes before one that does not, and then a later before an earlier. */
static void keep_best(buffer *found, const offer *o)
{
    FOR_EACH (offer, kept, *found) {
        if (same_terms(kept, o)) {
            *kept = (!kept->gpu != !o->gpu ? o->gpu != 0 : o->date_s >= kept->date_s) ? *o : *kept;
            return;
        }
    }
    if (BUFFER_COUNT(*found, offer) < OFFERS_MAX) {
        buffer_append(found, o, sizeof *o);
    }
}

static offer offer_in_record(const fleet *f, const run *r)
{
    int64_t ns = 0;
    bool dated = cell_time(slice_of(fleet_label(f, r->price_date)), 0, &ns) == CELL_READ;
    return (offer){r->provider,
                   .terms = r->price_terms,
                   .date_s = dated ? ns / NS_PER_S : NO_TIME,
                   .usd_per_hour = r->usd_per_hour,
                   .commitment_months = NAN,
                   .capacity = NAN,
                   .usable_hours = MONTH_HOURS,
                   .gpus = NAN};
}

buffer offers_find(const fleet *f, const series *s)
{
    enum {
        ABSENT,
        UNPRICED,
        IN_SHEET
    };
    uint8_t providers[FLEET_PROVIDERS_MAX + OFFERS_MAX + 2] = {0};
    const char *hardware = fleet_label(f, fleet_setup(f, s->setup)->hardware);
    buffer found = {0};
    FOR_EACH (const point, p, s->points) {
        providers[fleet_run(f, p->run)->provider] = UNPRICED;
    }
    FOR_EACH (const offer, o, f->sheet) {
        if (providers[o->provider] != ABSENT && hardware_is(hardware, fleet_label(f, o->gpu))) {
            providers[o->provider] = IN_SHEET;
            keep_best(&found, o);
        }
    }
    FOR_EACH (const point, p, s->points) {
        const run *r = fleet_run(f, p->run);
        if (providers[r->provider] == UNPRICED && r->usd_per_hour > 0) {
            offer o = offer_in_record(f, r);
            keep_best(&found, &o);
        }
    }
    return found;
}

double offer_gpus(const offer *o, const setup *s)
{
    return s->gpus ? s->gpus : isnan(o->gpus) ? 1 : o->gpus;
}

double offer_hourly(const offer *o)
{
    return o->usd_per_hour * MONTH_HOURS / o->usable_hours * (1 + o->overhead) +
           o->egress_usd_per_hour;
}

double usd_per_million(const offer *o, const setup *s, double tokens_per_s)
{
    return tokens_per_s <= 0 ? INFINITY
                             : offer_hourly(o) * offer_gpus(o, s) * 1e6 / (3600 * tokens_per_s);
}
