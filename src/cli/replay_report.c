#include "cli/replay_report.h"

#include "base/buffer.h"
#include "measure/replay/replay.h"

#define LABEL_WIDTH 28
#define CELL_WIDTH 10

static json_t *percentile_of(const json_t *record, replay_latency which, int percent)
{
    char name[32];
    snprintf(name, sizeof name, "%s_p%d", latency_names[which], percent);
    return record_get(record, "metrics", name);
}

static void set_or_null(json_t *object, const char *name, json_t *value)
{
    json_object_set(object, name, value ? value : json_null());
}

/* Every field is always there, and null if it was not measured. */
static json_t *summarise(const json_t *record)
{
    static const char *const rates[] = {"output_tokens_per_s",    "total_tokens_per_s",
                                        "requests_per_s",         "goodput_tokens_per_s",
                                        "goodput_requests_per_s", "failure_rate"};
    static const char *const verdicts[] = {"status", "flags", "notes"};
    json_t *run = json_pack("{sO}", "concurrency", record_get(record, "settings", "concurrency"));
    set_or_null(run, "request_rate", record_get(record, "settings", "request_rate"));
    json_object_update(run, json_object_get(record, "details"));
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        set_or_null(run, rates[i], record_get(record, "metrics", rates[i]));
    }
    for (replay_latency which = 0; which < LATENCY_COUNT; which++) {
        json_t *latency = json_object();
        for (size_t i = 0; i < PERCENT_COUNT; i++) {
            char name[16];
            snprintf(name, sizeof name, "p%d", latency_percents[i]);
            set_or_null(latency, name, percentile_of(record, which, latency_percents[i]));
        }
        json_object_set_new(run, latency_names[which], latency);
    }
    for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
        set_or_null(run, verdicts[i], json_object_get(record, verdicts[i]));
    }
    return run;
}

static void print_cell(const json_t *value, double scale, int decimals)
{
    if (json_is_number(value)) {
        printf(" %*.*f", CELL_WIDTH, decimals, scale * json_number_value(value));
    } else {
        printf(" %*s", CELL_WIDTH, "-");
    }
}

static void print_heading(const json_t *first)
{
    const json_t *settings = json_object_get(first, "settings");
    const char *trace = json_string_value(json_object_get(settings, "trace"));
    printf("%s at %s (%s): ", member_text(settings, "model"),
           json_string_value(record_get(first, "details", "server")), member_text(settings, "api"));
    if (trace) {
        printf("%s\n\n", trace);
    } else {
        printf("%lld tokens in, %lld out\n\n",
               json_integer_value(json_object_get(settings, "input_tokens")),
               json_integer_value(json_object_get(settings, "output_tokens")));
    }
}

static void print_totals(const json_t *records)
{
    enum {
        ALWAYS,
        WITH_TRACE,
        WITH_SLO,
        WITH_RATE,
        WITH_PRICE
    };
    static const struct {
        const char *label;
        const char *section;
        const char *name;
        double scale;
        int decimals;
        int when;
    } rows[] = {
        {"Concurrency", "settings", "concurrency", 1, 0},
        {"Requests sent/s", "settings", "request_rate", 1, 2, WITH_RATE},
        {"Most in flight", "details", "peak_concurrency", 1, 0, WITH_TRACE},
        {"Completed", "details", "completed", 1, 0},
        {"Failed", "details", "failed", 1, 0},
        {"Failure rate, %", "metrics", "failure_rate", 100, 1},
        {"Output tokens/s", "metrics", "output_tokens_per_s", 1, 1},
        {"Total tokens/s", "metrics", "total_tokens_per_s", 1, 1},
        {"Requests/s", "metrics", "requests_per_s", 1, 2},
        {"Goodput, tokens/s", "metrics", "goodput_tokens_per_s", 1, 1, WITH_SLO},
        {"Goodput, requests/s", "metrics", "goodput_requests_per_s", 1, 2, WITH_SLO},
        {"$ a million good tokens", "details", "usd_per_million_tokens", 1, 3, WITH_PRICE},
    };
    const json_t *first = json_array_get(records, 0);
    const bool shown[] = {true, record_get(first, "details", "late_ms_p99") != NULL,
                          json_object_size(record_get(first, "settings", "slo")) > 0,
                          record_get(first, "settings", "request_rate") != NULL,
                          json_is_object(json_object_get(first, "price"))};
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        if (!shown[rows[r].when]) {
            continue;
        }
        printf("%-*s", LABEL_WIDTH, rows[r].label);
        for (size_t i = 0; i < json_array_size(records); i++) {
            print_cell(record_get(json_array_get(records, i), rows[r].section, rows[r].name),
                       rows[r].scale, rows[r].decimals);
        }
        putchar('\n');
    }
}

static void print_latencies(const json_t *records)
{
    static const char *const labels[LATENCY_COUNT] = {"First token, ms", "Per output token, ms",
                                                      "End to end, ms"};
    for (replay_latency which = 0; which < LATENCY_COUNT; which++) {
        for (size_t p = 0; p < PERCENT_COUNT; p++) {
            printf("%-*sP%-2d", LABEL_WIDTH - 3, p == 0 ? labels[which] : "", latency_percents[p]);
            for (size_t i = 0; i < json_array_size(records); i++) {
                print_cell(percentile_of(json_array_get(records, i), which, latency_percents[p]), 1,
                           which == LATENCY_TPOT ? 2 : 1);
            }
            putchar('\n');
        }
    }
}

typedef struct load_name {
    char text[64];
} load_name;

static load_name load_of(const json_t *record)
{
    load_name name;
    const json_t *rate = record_get(record, "settings", "request_rate");
    snprintf(name.text, sizeof name.text, rate ? "%g requests a second" : "concurrency %g",
             json_number_value(rate ? rate : record_get(record, "settings", "concurrency")));
    return name;
}

/* The run of a search with the highest load that met the SLO, or NULL. */
static const json_t *highest_of(const json_t *records)
{
    for (size_t i = 0; i < json_array_size(records); i++) {
        if (record_get(json_array_get(records, i), "details", "highest_load")) {
            return json_array_get(records, i);
        }
    }
    return NULL;
}

static void print_search(const json_t *records)
{
    const json_t *highest = highest_of(records);
    if (highest) {
        printf("\nThe highest load that meets the SLO is %s, with %.1f good tokens a second.\n",
               load_of(highest).text,
               json_number_value(record_get(highest, "metrics", "goodput_tokens_per_s")));
    } else {
        puts("\nThe search found no highest load that meets the SLO.");
    }
}

/* A note that all the runs have comes once. */
static void say_note(const json_t *records, size_t index, const json_t *note)
{
    bool shared = true;
    for (size_t i = 0; i < json_array_size(records); i++) {
        shared &= array_has(json_object_get(json_array_get(records, i), "notes"), note);
    }
    buffer line = {0};
    if (!shared) {
        const json_t *record = json_array_get(records, index);
        buffer_printf(&line, "at %s: ", load_of(record).text);
    }
    buffer_printf(&line, "%s", json_string_value(note));
    if (!shared || index == 0) {
        cli_say(buffer_text(&line));
    }
    buffer_free(&line);
}

void replay_report(json_t *records, bool as_json)
{
    bool searched = record_get(json_array_get(records, 0), "details", "meets_slo");
    if (as_json) {
        json_t *runs = json_array();
        for (size_t i = 0; i < json_array_size(records); i++) {
            json_array_append_new(runs, summarise(json_array_get(records, i)));
        }
        json_t *result = json_pack("{so sO}", "runs", runs, "records", records);
        if (searched) {
            json_object_set_new(result, "highest",
                                highest_of(records) ? summarise(highest_of(records)) : json_null());
        }
        cli_print_json(result);
    } else {
        print_heading(json_array_get(records, 0));
        print_totals(records);
        print_latencies(records);
        if (searched) {
            print_search(records);
        }
    }
    fflush(stdout);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *notes = json_object_get(json_array_get(records, i), "notes");
        for (size_t n = 0; n < json_array_size(notes); n++) {
            say_note(records, i, json_array_get(notes, n));
        }
    }
}
