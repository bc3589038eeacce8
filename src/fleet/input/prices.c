#include "fleet/input/prices.h"

#include "base/clock.h"
#include "fleet/input/price_unit.h"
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
    CURRENCY,
    UNIT,
    NODE_GPUS,
};

static const table_column columns[] = {
    [PROVIDER] = {"provider", true},
    [GPU] = {"gpu|gpu_model"},
    [TERMS] = {"terms"},
    [DATE] = {"date"},
    [RATE] = {"usd_per_hour|usd_per_gpu_hour|price_per_hour|hourly_rate|price|price_per_gpu_hour|"
              "price_per_gpu|usd_per_node_hour|price_per_node_hour|price_per_node|node_price|"
              "hourly_price|usd_per_month|price_per_month|price_usd|$/hr|$/hour|$/GPU/hr|$/node/hr",
              true},
    [COMMITMENT] = {"commitment_months|commitment"},
    [USABLE_HOURS] = {"usable_hours"},
    [EGRESS_RATE] = {"egress_usd_per_gb"},
    [EGRESS_AMOUNT] = {"egress_gb_per_hour"},
    [OVERHEAD] = {"overhead_percent"},
    [CAPACITY] = {"capacity|zone_capacity"},
    [GPUS] = {"server_gpus"},
    [NOTES] = {"notes|note|comment"},
    [CURRENCY] = {"currency"},
    [UNIT] = {"unit|units|price_unit|per|billing_unit|basis"},
    [NODE_GPUS] = {"gpus_per_node|gpus_per_host|gpus_per_instance|gpu_count|num_gpus|gpus"},
};

static tw_status read_amount(const table *t, size_t column, double low, double high, double unset,
                             double *value, tw_error *error)
{
    TRY(table_number(t, column, value, error));
    if (*value < low || *value > high) {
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

/* Takes the "8x" off "8x H100", and returns 8; or NAN. */
static double take_gpu_count(slice *name)
{
    slice rest = *name;
    uint64_t count = 0;
    bool counted = text_number(take_while(&rest, isdigit), &count);
    skip_space(&rest);
    if (!counted || count == 0 ||
        !(text_skip(&rest, "x") || text_skip(&rest, "X") || text_skip(&rest, "×"))) {
        return NAN;
    }
    *name = trim_spaces(rest);
    return (double)count;
}

/* Cuts a cell like "$2.49/hr" into what comes before its number, the number, and the rest. */
static void split_price(slice text, slice parts[3])
{
    size_t start = strcspn(text.data, "0123456789");
    size_t end = text.size;
    while (end > start && !isdigit((uint8_t)text.data[end - 1])) {
        end--;
    }
    while (start > 0 && strchr(".,-", text.data[start - 1])) {
        start--;
    }
    parts[0] = (slice){text.data, start};
    parts[1] = (slice){text.data + start, end - start};
    parts[2] = slice_from(text, end);
}

/* In dollars for one GPU and one hour. `node_gpus` is NAN if the row does not give it. */
static tw_status read_rate(fleet *f, const table *t, double node_gpus, offer *o, tw_error *error)
{
    slice parts[3];
    split_price(table_cell(t, RATE), parts);
    price_unit unit = {0};
    const slice texts[] = {slice_of(table_heading(t, RATE)), parts[0], parts[2],
                           table_cell(t, CURRENCY), table_cell(t, UNIT)};
    for (size_t i = 0; parts[1].size > 0 && i < COUNT_OF(texts); i++) {
        const char *problem =
            cell_is_missing(texts[i]) ? NULL : price_unit_add(&unit, texts[i], i == 0);
        if (problem) {
            return table_fail(t, RATE, problem, error);
        }
    }
    TRY(table_number_in(t, RATE, parts[1], &o->usd_per_hour, error));
    if (!unit.basis && node_gpus > 1) {
        return table_fail(t, RATE,
                          "may be for one GPU or for the whole node; write /GPU or /node after it",
                          error);
    }
    if (unit.basis == BASIS_NODE) {
        o->usd_per_hour /= isnan(node_gpus) ? o->gpus : node_gpus;
    }
    if (isnan(o->usd_per_hour)) {
        return table_fail(t, RATE, "is for a node; add a column gpus_per_node", error);
    }
    if (!unit.in_dollars || unit.hours == 0) {
        fleet_warn_here(f, "price_unit",
                        "Prices that name no currency or no period, read as US dollars for one GPU "
                        "and one hour");
    }
    o->usd_per_hour /= unit.hours > 0 ? unit.hours : 1;
    bool fits = o->usd_per_hour >= 1e-4 && o->usd_per_hour <= 1e6 &&
                !memchr(parts[0].data, '-', parts[0].size);
    return fits ? TW_OK : table_fail(t, RATE, "must be from 0.0001 to 1000000", error);
}

static tw_status read_offer(fleet *f, const table *t, offer *o, tw_error *error)
{
    double egress_rate = 0;
    double egress_amount = 0;
    int64_t ns = 0;
    slice gpu = table_cell(t, GPU);
    double node_gpus = take_gpu_count(&gpu);
    *o = (offer){id_of(&f->providers, t, PROVIDER),
                 cell_is_missing(gpu) ? 0 : string_add(&f->labels, gpu),
                 id_of(&f->labels, t, TERMS), .line = table_line(t)};
    if (!o->provider) {
        return table_fail(t, PROVIDER, "names no provider", error);
    }
    TRY(table_time(t, DATE, &ns, error));
    TRY(read_amount(t, COMMITMENT, 0, 1200, NAN, &o->commitment_months, error));
    TRY(read_amount(t, USABLE_HOURS, 1, 744, MONTH_HOURS, &o->usable_hours, error));
    TRY(read_amount(t, EGRESS_RATE, 0, 1e3, 0, &egress_rate, error));
    TRY(read_amount(t, EGRESS_AMOUNT, 0, 1e6, 0, &egress_amount, error));
    TRY(read_amount(t, OVERHEAD, 0, 1e3, 0, &o->overhead, error));
    TRY(read_amount(t, CAPACITY, 0, 1e8, NAN, &o->capacity, error));
    TRY(read_amount(t, GPUS, 1, 1e4, NAN, &o->gpus, error));
    TRY(read_amount(t, NODE_GPUS, 1, 1e4, node_gpus, &node_gpus, error));
    TRY(read_rate(f, t, node_gpus, o, error));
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

double run_usd_per_hour(const fleet *f, const run *r, string_id provider, const char *terms)
{
    const char *hardware = fleet_label(f, fleet_setup(f, r->setup)->hardware);
    terms = terms ? terms : fleet_label(f, r->price_terms);
    buffer found = {0};
    FOR_EACH (const offer, o, f->sheet) {
        if (o->provider == provider && hardware_is(hardware, fleet_label(f, o->gpu))) {
            keep_best(&found, o);
        }
    }
    double rate = r->usd_per_hour;
    FOR_EACH (const offer, o, found) {
        if (found.size == sizeof *o || text_matches(slice_of(fleet_label(f, o->terms)), terms)) {
            rate = o->usd_per_hour;
        }
    }
    buffer_free(&found);
    return rate;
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
