#include "fleet/input/tool_log.h"

#include <inttypes.h>
#include <stdarg.h>

log_name log_name_of(slice text)
{
    log_name name = {""};
    if (text.size > 0) {
        memcpy(name.text, text.data, MIN(text.size, sizeof name.text - 1));
    }
    return name;
}

bool log_line(tool_log *log, slice *line)
{
    if (log->rest.size == 0) {
        return false;
    }
    log->fleet->line += log->rest.data == log->text.data || log->rest.data[-1] == '\n';
    size_t size = 0;
    while (size < log->rest.size && log->rest.data[size] != '\n' && log->rest.data[size] != '\r') {
        size++;
    }
    *line = trim_spaces((slice){log->rest.data, size});
    log->rest = slice_from(log->rest, size);
    text_skip(&log->rest, "\r");
    text_skip(&log->rest, "\n");
    return true;
}

static int is_in_word(int byte)
{
    return !isspace(byte);
}

slice log_word(slice *line)
{
    take_while(line, isspace);
    return take_while(line, is_in_word);
}

double log_number(slice text)
{
    double value = 0;
    return cell_number(text, CONVENTION_POINT, &value) == CELL_READ ? value : NAN;
}

bool log_has(slice text, const char *part)
{
    return text.size > 0 && memmem(text.data, text.size, part, strlen(part));
}

slice log_after(slice text, const char *part)
{
    const char *found = text.size > 0 ? memmem(text.data, text.size, part, strlen(part)) : NULL;
    return found ? trim_spaces(slice_from(text, (size_t)(found - text.data) + strlen(part)))
                 : slice_of("");
}

static void advance(tool_log *log, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        log->fleet->line += log->rest.data[i] == '\n';
    }
    log->rest = slice_from(log->rest, size);
}

/* Python writes NaN and Infinity, which JSON lacks. Each becomes an empty list of the same length.
 */
static void blank_non_numbers(slice text)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    char *bytes = (char *)text.data;
    bool quoted = false;
    for (size_t i = 0; i < text.size; i++) {
        quoted ^= bytes[i] == '"';
        i += quoted && bytes[i] == '\\';
        for (size_t w = 0; !quoted && w < COUNT_OF(words); w++) {
            if (slice_starts_with(slice_from(text, i), slice_of(words[w]))) {
                memset(bytes + i, ' ', strlen(words[w]));
                bytes[i] = '[';
                bytes[i + 1] = ']';
            }
        }
    }
}

json_t *log_json(tool_log *log)
{
    const char *start = log->rest.size > 0 ? memchr(log->rest.data, '{', log->rest.size) : NULL;
    if (!start) {
        return NULL;
    }
    bool first = log->rest.data == log->text.data;
    log->fleet->line += first;
    advance(log, (size_t)(start - log->rest.data));
    if (first) {
        blank_non_numbers(log->rest);
    }
    json_error_t problem;
    json_t *value = json_loadb(start, log->rest.size,
                               JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &problem);
    advance(log, MIN((size_t)problem.position, log->rest.size));
    if (!value) {
        fleet_warn_unread(log->fleet, "cut_off",
                          "JSON that is cut off or damaged, left out from there on");
        log->rest.size = 0;
    }
    return value;
}

void log_set(tool_log *log, const char *setting, const char *format, ...)
{
    char text[LOG_NAME_BYTES];
    char shown[4 * LOG_NAME_BYTES + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_object_set_new(log->settings, setting,
                        json_string(text_printable(slice_of(text), shown, sizeof shown)));
}

void log_blame(log_run *r, run_state state, slice cause)
{
    if (state > r->state) {
        r->state = state;
        r->cause = log_name_of(cause);
    }
}

void log_cut_off(tool_log *log, log_run *r)
{
    char place[LOG_NAME_BYTES];
    snprintf(place, sizeof place, "%.200s ends at line %" PRIu64, basename(log->fleet->source),
             log->fleet->line);
    fleet_warn_here(log->fleet, "cut_off",
                    "Logs that end before their test did, not counted as a pass");
    log_blame(r, RUN_DOUBTFUL, slice_of(place));
}

tw_status log_fail_unknown(const tool_log *log, slice what, tw_error *error)
{
    return fail(
        error, TW_INVALID,
        "\"%.100s\" is not understood; this may be a version of %s that Tensorwell does not know",
        log_name_of(what).text, log->tool->kind);
}

tw_status log_add_run(tool_log *log, const log_run *r, bool *added, tw_error *error)
{
    char gpu[2 * LOG_NAME_BYTES];
    snprintf(gpu, sizeof gpu, r->number < 0 ? "%s" : "%s GPU %d", log->host.text, r->number);
    run_input e = {
        .kind = slice_of(log->tool->kind),
        .hardware = slice_of(r->model.text[0] ? r->model.text : UNKNOWN_GPU),
        .gpus = r->number >= 0,
        .settings = log->settings,
        .gpu = slice_of(r->uuid.text[0] ? r->uuid.text : gpu),
        .host = slice_of(log->host.text),
        .usd_per_hour = NAN,
        .time_s = NO_TIME,
        .state = r->state,
        .health = r->health | (r->state == RUN_DOUBTFUL ? HEALTH_BIT(HEALTH_INCOMPLETE) : 0),
        .cause = slice_of(r->cause.text),
        .imported = true,
        .has_partners = r->has_partners,
        .partner_figure = r->partner_figure,
    };
    *added = runs_include(log->fleet, &e);
    return *added ? runs_add(log->fleet, &e, error) : TW_OK;
}

tw_status log_add_result(tool_log *log, const log_run *r, const char *metric, double value,
                         tw_error *error)
{
    bool added = false;
    TRY(log_add_run(log, r, &added, error));
    return added ? runs_add_value(log->fleet, metric, value, error) : TW_OK;
}
