/* inih splits the lines into sections, keys and values. `next_line` feeds it, so that each error
 * has a line number. A key is one of `keys`, a clause (a limit on a percentile), or a required
 * setting. */
#include "fleet/contract/contract.h"

#include "base/io.h"
#include "base/text.h"
#include "record/cell.h"

#include <ini.h>
#include <math.h>

#define COST_KEY "usd_per_million_tokens"

typedef enum value_type {
    TEXT,
    NUMBER,
    SWITCH,
    PROBLEMS,
} value_type;

static const struct key {
    const char *section;
    const char *name;
    value_type type;
    size_t offset;
    double low, high;
} keys[] = {
    {"hardware", "gpu", TEXT, offsetof(contract, gpu)},
    {"hardware", "provider", TEXT, offsetof(contract, provider)},
    {"hardware", "region", TEXT, offsetof(contract, region)},
    {"hardware", "instance_type", TEXT, offsetof(contract, instance_type)},
    {"hardware", "driver", TEXT, offsetof(contract, driver)},
    {"hardware", "gpus_per_host", NUMBER, offsetof(contract, gpus_per_host), 1, 1024},
    {"hardware", "hosts", NUMBER, offsetof(contract, hosts), 1, FLEET_RUNS_MAX},
    {"health", "allow", PROBLEMS, offsetof(contract, allowed)},
    {"health", "forbid", PROBLEMS, offsetof(contract, forbidden)},
    {"evidence", "allocations", NUMBER, offsetof(contract, allocations), 1, FLEET_RUNS_MAX},
    {"evidence", "confidence_percent", NUMBER, offsetof(contract, confidence_percent), 50, 99.99},
    {"evidence", "sequential", SWITCH, offsetof(contract, sequential)},
    {"cost", "terms", TEXT, offsetof(contract, terms)},
    {"cost", "capacity", NUMBER, offsetof(contract, capacity), 1, 1e8},
    {"retest", "new_uuid", SWITCH, offsetof(contract, on_new_uuid)},
    {"retest", "new_host", SWITCH, offsetof(contract, on_new_host)},
    {"retest", "new_driver", SWITCH, offsetof(contract, on_new_driver)},
    {"retest", "max_age_days", NUMBER, offsetof(contract, max_age_days), 0.01, 36500},
    {"retest", "drop_percent", NUMBER, offsetof(contract, drop_percent), 0.1, 100},
};

/* Besides one for each kind of run. */
static const char *const sections[] = {"hardware", "health", "evidence", "floors",
                                       "slo",      "cost",   "retest"};

typedef struct parser {
    contract *contract;
    slice rest;
    int line;
    int key_lines[COUNT_OF(keys)];
    int failed_line;
    tw_error *error;
} parser;

static bool is(const char *text, const char *name)
{
    return cell_names_match(slice_of(text), slice_of(name));
}

/* Without its quotes, or a comment after it. */
static slice bare_value(const char *text)
{
    const char *closing = text[0] == '"' || text[0] == '\'' ? strchr(text + 1, text[0]) : NULL;
    if (closing) {
        return (slice){text + 1, (size_t)(closing - text - 1)};
    }
    size_t size = 0;
    while (text[size] && !(strchr("#;", text[size]) && (!size || strchr(" \t", text[size - 1])))) {
        size++;
    }
    return trim_spaces((slice){text, size});
}

/* A unit may stand beside the number if the key has it. */
static tw_status read_number(const char *name, slice value, double *number, tw_error *error)
{
    slice digits = value;
    slice unit = cell_unit_name(cell_cut_unit(&digits));
    char meaning[32];
    snprintf(meaning, sizeof meaning, "%.*s", SLICE_ARG(unit));
    cell_reading reading =
        cell_number(digits, memchr(value.data, '.', value.size) ? CONVENTION_POINT : 0, number);
    if (reading == CELL_AMBIGUOUS) {
        return fail(error, TW_INVALID,
                    "\"%.*s\" may have a fraction or thousands; write it with a point, or no mark",
                    SLICE_ARG(value));
    }
    if (reading != CELL_READ || !has_words(name, meaning)) {
        return fail(error, TW_INVALID, "%s is \"%.*s\", which is not a number in its unit", name,
                    SLICE_ARG(value));
    }
    return TW_OK;
}

static tw_status read_switch(const char *name, slice value, bool *on, tw_error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (text_matches(value, words[i])) {
            *on = i % 2;
            return TW_OK;
        }
    }
    return fail(error, TW_INVALID, "%s is \"%.*s\"; expected yes or no", name, SLICE_ARG(value));
}

static tw_status read_problems(slice value, health_set *set, tw_error *error)
{
    while (value.size > 0) {
        slice word = trim_spaces(text_cut(&value, ','));
        if (!(health_named(word) & ~HEALTH_LASTING & ~HEALTH_BIT(HEALTH_FAILED))) {
            return fail(error, TW_INVALID,
                        "\"%.*s\" is no problem that a contract can allow or forbid, such as hot "
                        "or ecc_off",
                        SLICE_ARG(word));
        }
        *set |= health_named(word);
    }
    return TW_OK;
}

static tw_status fail_twice(const char *name, int line, tw_error *error)
{
    return fail(error, TW_INVALID, "%s is given on line %d too", name, line);
}

static tw_status take_key(parser *p, const struct key *k, slice value, tw_error *error)
{
    void *field = (char *)p->contract + k->offset;
    int *line = &p->key_lines[k - keys];
    if (*line) {
        return fail_twice(k->name, *line, error);
    }
    *line = p->line;
    if (k->type == TEXT) {
        *(const char **)field = pool_copy(&p->contract->texts, value);
        return TW_OK;
    }
    if (k->type == SWITCH) {
        return read_switch(k->name, value, field, error);
    }
    if (k->type == PROBLEMS) {
        return read_problems(value, field, error);
    }
    double *number = field;
    TRY(read_number(k->name, value, number, error));
    if (*number < k->low || *number > k->high) {
        return fail(error, TW_INVALID, "%s must be from %g to %.10g", k->name, k->low, k->high);
    }
    return TW_OK;
}

/* Takes the ".p5", ".min", ".max" or ".spread_percent" off a key. */
static tw_status read_scope(slice *name, clause *c, tw_error *error)
{
    const char *dot = strrchr(name->data, '.');
    if (dot && dot != name->data &&
        (is(dot, "min") || is(dot, "max") || is(dot, "spread_percent"))) {
        c->scope = is(dot, "spread_percent") ? SCOPE_SPREAD : SCOPE_EVERY_GPU;
        c->sign = is(dot, "min") ? 1 : is(dot, "max") ? -1 : c->sign;
        c->percentile = c->sign > 0 ? 0 : 100;
        name->size = (size_t)(dot - name->data);
        return c->of_cost && !is(dot, "max")
                   ? fail(error, TW_INVALID, "a cost takes a percentile or .max")
                   : TW_OK;
    }
    double *percentile = &c->percentile;
    for (size_t i = name->size; i-- > 2;) {
        if (text_matches((slice){name->data + i - 1, 2}, ".p") &&
            cell_number(slice_from(*name, i + 1), CONVENTION_POINT, percentile) == CELL_READ &&
            *percentile >= 0.1 && *percentile <= 99.9) {
            name->size = i - 1;
            return TW_OK;
        }
    }
    return fail(error, TW_INVALID,
                "\"%.*s\" needs a percentile from 0.1 to 99.9 at its end, as in fp16_tflops.p5 or "
                "ttft_ms_p99.p95; or .min, .max or .spread_percent",
                SLICE_ARG(*name));
}

static tw_status take_clause(parser *p, const char *section, const char *key, slice value,
                             tw_error *error)
{
    contract *c = p->contract;
    slice name = slice_of(key);
    clause one = {.sign = is(section, "floors") ? 1 : -1, is(section, "cost"), p->line};
    TRY(read_scope(&name, &one, error));
    TRY(read_number(key, value, &one.limit, error));
    one.metric = one.of_cost ? METRIC_GOODPUT : pool_copy(&c->texts, name);
    const known_metric *known = metric_find(one.metric);
    one.metric = known ? known->name : one.metric;
    if (known && one.scope == SCOPE_SPREAD) {
        one.sign = metric_sense_of(one.metric) == SENSE_LESS ? -1 : 1;
    }
    if (known && one.scope == SCOPE_EVERY_GPU && !one.of_cost &&
        (metric_sense_of(one.metric) == SENSE_LESS) != (one.sign < 0)) {
        return fail(error, TW_INVALID, "%s is better when %s, so its limit ends in %s", one.metric,
                    one.sign > 0 ? "lower" : "higher", one.sign > 0 ? ".max" : ".min");
    }
    if (known && !one.of_cost && (metric_sense_of(one.metric) == SENSE_LESS) != (one.sign < 0)) {
        return fail(error, TW_INVALID, "%s is better when %s, so its limit goes under [%s]",
                    one.metric, one.sign > 0 ? "lower" : "higher", one.sign > 0 ? "slo" : "floors");
    }
    for (const clause *other = c->clauses; other < c->clauses + c->clause_count; other++) {
        if (is(other->metric, one.metric) && other->percentile == one.percentile &&
            other->sign == one.sign && other->scope == one.scope) {
            return fail_twice(key, other->line, error);
        }
    }
    if (c->clause_count == COUNT_OF(c->clauses)) {
        return fail(error, TW_INVALID, "a contract has at most %zu limits", COUNT_OF(c->clauses));
    }
    c->clauses[c->clause_count++] = one;
    return TW_OK;
}

static tw_status take_setting(parser *p, const char *kind, const char *name, slice value,
                              tw_error *error)
{
    contract *c = p->contract;
    for (const required_setting *s = c->settings; s < c->settings + c->setting_count; s++) {
        if (is(s->kind, kind) && is(s->name, name)) {
            return fail_twice(name, s->line, error);
        }
    }
    if (c->setting_count == CONTRACT_SETTINGS_MAX) {
        return fail(error, TW_INVALID, "a contract has at most %d settings", CONTRACT_SETTINGS_MAX);
    }
    c->settings[c->setting_count++] = (required_setting){pool_copy(&c->texts, slice_of(kind)),
                                                         pool_copy(&c->texts, slice_of(name)),
                                                         pool_copy(&c->texts, value), p->line};
    return TW_OK;
}

static tw_status fail_key(const char *section, const char *name, tw_error *error)
{
    buffer known = {0};
    buffer_add_text(&known, is(section, "cost") ? COST_KEY ".p95 and the like" : "");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (is(section, keys[i].section)) {
            buffer_printf(&known, "%s%s", known.size ? ", " : "", keys[i].name);
        }
    }
    error_set(error, TW_INVALID, "[%s] has no key \"%s\"; it has %s", section, name,
              buffer_text(&known));
    buffer_free(&known);
    return TW_INVALID;
}

static tw_status take(parser *p, const char *section, const char *name, slice value,
                      tw_error *error)
{
    if (!section[0]) {
        return fail(error, TW_INVALID, "\"%s\" comes before any [section]", name);
    }
    if (!text_is_utf8(slice_of(name)) || !text_is_utf8(value)) {
        return fail(error, TW_INVALID, "this is not UTF-8; save the file as that");
    }
    if (!value.size) {
        return fail(error, TW_INVALID, "%s has no value", name);
    }
    for (const struct key *k = keys; k < keys + COUNT_OF(keys); k++) {
        if (is(section, k->section) && is(name, k->name)) {
            return take_key(p, k, value, error);
        }
    }
    if (is(section, "floors") || is(section, "slo") ||
        (is(section, "cost") &&
         cell_names_match((slice){name, strcspn(name, ".")}, slice_of(COST_KEY)))) {
        return take_clause(p, section, name, value, error);
    }
    if (run_kind_find(slice_of(section))) {
        return take_setting(p, section, name, value, error);
    }
    return fail_key(section, name, error);
}

static int on_value(void *context, const char *section, const char *name, const char *value)
{
    parser *p = context;
    if (!p->failed_line && take(p, section, name, bare_value(value), p->error) != TW_OK) {
        p->failed_line = p->line;
    }
    return 1;
}

static tw_status check_line(slice line, int number, size_t room, tw_error *error)
{
    if (line.size >= room || number > CONTRACT_LINES_MAX) {
        return fail(error, TW_INVALID, "a contract has at most %d lines of %d bytes",
                    CONTRACT_LINES_MAX, CONTRACT_LINE_MAX_BYTES);
    }
    if (memchr(line.data, '\0', line.size)) {
        return fail(error, TW_INVALID, "this is not UTF-8; save the file as that");
    }
    if (!text_skip(&line, "[")) {
        return TW_OK;
    }
    slice name = text_cut(&line, ']');
    if (run_kind_find(name)) {
        return TW_OK;
    }
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (cell_names_match(name, slice_of(sections[i]))) {
            return TW_OK;
        }
    }
    return fail(error, TW_INVALID,
                "there is no section [%.*s]; there are hardware, health, evidence, floors, slo, "
                "cost, retest, mark, replay, doctor, table, nccl, nvbandwidth, dcgm, gpu_burn, "
                "superbench and vllm",
                SLICE_ARG(name));
}

static char *next_line(char *text, int size, void *context)
{
    parser *p = context;
    if (p->rest.size == 0 || p->failed_line) {
        return NULL;
    }
    slice line = {p->rest.data, 0};
    while (line.size < p->rest.size && line.data[line.size] != '\n' &&
           line.data[line.size] != '\r') {
        line.size++;
    }
    p->rest = slice_from(p->rest, line.size);
    text_skip(&p->rest, "\r");
    text_skip(&p->rest, "\n");
    text_skip(&line, "\xef\xbb\xbf");
    line = trim_spaces(line);
    if (check_line(line, ++p->line, (size_t)size, p->error) != TW_OK) {
        p->failed_line = p->line;
        return NULL;
    }
    /* Text pasted from a document brings no-break spaces. */
    char *end = text;
    while (line.size > 0) {
        if (text_skip(&line, "\xc2\xa0")) {
            *end++ = ' ';
        } else {
            *end++ = line.data[0];
            line = slice_from(line, 1);
        }
    }
    *end = '\0';
    return text;
}

tw_status contract_read(const char *path, contract *c, tw_error *error)
{
    *c = (contract){path, .confidence_percent = 95};
    buffer text = {0};
    int code = io_read_file(AT_FDCWD, path, &text);
    parser p = {c, buffer_slice(&text), .error = error};
    ini_allow_inline_comments = false;
    ini_max_line = CONTRACT_LINE_MAX_BYTES + 1;
    int bad_line = code ? 0 : ini_parse_stream(next_line, &p, on_value, &p);
    buffer_free(&text);
    if (code) {
        fail_read_file(error, code, path);
        return error->status = TW_INVALID;
    }
    if (bad_line) {
        return fail(error, TW_INVALID,
                    "%s, line %d: expected [section], key = value, or a comment after #", path,
                    bad_line);
    }
    if (p.failed_line) {
        error_prefix(error, "%s, line %d", path, p.failed_line);
        return TW_INVALID;
    }
    if (c->texts.failed) {
        return fail_memory(error);
    }
    c->allocations = ceil(c->allocations);
    return c->clause_count > 0 || contract_is_for_cluster(c)
               ? TW_OK
               : fail(error, TW_INVALID, "%s sets no limit under [floors], [slo] or [cost]", path);
}

bool contract_is_for_cluster(const contract *c)
{
    bool every = c->gpus_per_host > 0 || c->hosts > 0;
    for (size_t i = 0; i < c->clause_count; i++) {
        every |= c->clauses[i].scope != SCOPE_PERCENTILE;
    }
    return every;
}

void contract_free(contract *c)
{
    pool_free(&c->texts);
}

static bool setting_is_known(const required_setting *s, const fleet *f)
{
    for (slice rest = slice_of(run_kind_find(slice_of(s->kind))->settings); rest.size > 0;) {
        if (cell_names_match(text_cut(&rest, ' '), slice_of(s->name))) {
            return true;
        }
    }
    FOR_EACH (const setup, one, f->setups) {
        if (is(fleet_label(f, one->kind), s->kind) && setup_setting(one, s->name)) {
            return true;
        }
    }
    return false;
}

tw_status contract_check(const contract *c, const fleet *f, tw_error *error)
{
    for (const required_setting *s = c->settings; s < c->settings + c->setting_count; s++) {
        if (!setting_is_known(s, f)) {
            return fail(error, TW_INVALID, "%s, line %d: %s has no setting \"%s\"", c->path,
                        s->line, s->kind, s->name);
        }
    }
    for (const clause *one = c->clauses; one < c->clauses + c->clause_count; one++) {
        if (!metric_find(one->metric) && !fleet_has_metric(f, one->metric)) {
            return fail(error, TW_INVALID,
                        "%s, line %d: \"%s\" is no metric of mark or replay, and no record has it",
                        c->path, one->line, one->metric);
        }
    }
    return TW_OK;
}

static bool same_value(const char *wanted, const char *found)
{
    double numbers[2];
    return text_matches(slice_of(found), wanted) ||
           (cell_number(slice_of(wanted), CONVENTION_POINT, &numbers[0]) == CELL_READ &&
            cell_number(slice_of(found), CONVENTION_POINT, &numbers[1]) == CELL_READ &&
            numbers[0] == numbers[1]);
}

bool contract_covers_setup(const contract *c, const fleet *f, const setup *s)
{
    for (const required_setting *r = c->settings; r < c->settings + c->setting_count; r++) {
        char gpus[16];
        snprintf(gpus, sizeof gpus, "%u", s->gpus);
        const char *found = setup_setting(s, r->name);
        found = !found && is(r->name, "gpus") ? gpus : found;
        if (is(r->kind, fleet_label(f, s->kind)) && !same_value(r->value, found ? found : "none")) {
            return false;
        }
    }
    const run_kind *kind = run_kind_find(slice_of(fleet_label(f, s->kind)));
    const char *hardware = fleet_label(f, s->hardware);
    bool unnamed = strcmp(hardware, UNKNOWN_GPU) == 0 && kind && kind->may_lack_model;
    return !c->gpu || unnamed || hardware_is(hardware, c->gpu);
}
