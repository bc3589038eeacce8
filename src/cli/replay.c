#include "measure/replay/replay.h"

#include "base/text.h"
#include "cli/recording.h"
#include "cli/replay_report.h"

#define NAME_MAX_BYTES 1024
#define DURATION_MAX_S (31 * 86400)
#define SPEED_MAX 1000000
#define RATE_MIN 0.01

static const char *const preset_names[] = {"chat", "summary", NULL};
static const struct preset {
    uint32_t input_tokens;
    uint32_t output_tokens;
} presets[] = {{128, 128}, {4096, 512}};

static replay_options options = {.timeout_s = 120};
static const struct preset *preset;
static size_t uuid_count;
static bool gpus_counted;

static void parse_gpus(struct argp_state *state, char *text, const cli_option *o)
{
    options.gpu_count = parse_count(state, text, o);
    gpus_counted = true;
}

static void parse_speed(struct argp_state *state, char *text, const cli_option *o)
{
    options.speed = parse_amount(state, text, "times", SPEED_MAX);
    if (options.speed == 0) {
        argp_error(state, "--speed must be above 0");
    }
}

static void parse_rate(struct argp_state *state, char *text, const cli_option *o)
{
    options.request_rate = parse_amount(state, text, "requests a second", REPLAY_RATE_MAX);
    if (options.request_rate < RATE_MIN) {
        argp_error(state, "--request-rate must be at least %g", RATE_MIN);
    }
}

static void parse_api(struct argp_state *state, char *text, const cli_option *o)
{
    const char *const names[] = {api_names[API_COMPLETIONS], api_names[API_CHAT], NULL};
    options.api = API_COMPLETIONS + parse_word(state, text, o, names);
}

static void parse_preset(struct argp_state *state, char *text, const cli_option *o)
{
    preset = &presets[parse_word(state, text, o, preset_names)];
}

/* In ms. A number alone is so many `bare_ms`, or an error if that is 0. */
static double parse_duration(struct argp_state *state, const char *text, double bare_ms)
{
    const struct {
        const char *name;
        double ms;
    } units[] = {{"", bare_ms}, {"us", 1e-3}, {"ms", 1}, {"s", 1e3}, {"min", 6e4}, {"h", 36e5}};
    char *unit = NULL;
    double value = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        double ms = value * units[i].ms;
        if (text_matches(text_trim(slice_of(unit)), units[i].name) && ms >= 1e-3 &&
            ms <= DURATION_MAX_S * 1e3) {
            return ms;
        }
    }
    argp_error(state, "\"%s\" is not a time like 500ms, 2s or 10min, from 1us to 31 days", text);
    return 0;
}

static void parse_time(struct argp_state *state, char *text, const cli_option *o)
{
    *(double *)o->target = parse_duration(state, text, 1e3) / 1e3;
}

/* Takes the next item off a list with commas. NULL after the last. */
static char *next_item(char **list)
{
    char *item = strsep(list, ",");
    if (item) {
        slice trimmed = text_trim(slice_of(item));
        item += trimmed.data - item;
        item[trimmed.size] = '\0';
    }
    return item;
}

static void parse_slo(struct argp_state *state, char *text)
{
    size_t name_size = strcspn(text, "=:");
    slice name = text_trim((slice){text, name_size});
    for (replay_latency which = 0; text[name_size] && which < LATENCY_COUNT; which++) {
        const char *in_ms = latency_names[which];
        char bare[16];
        snprintf(bare, sizeof bare, "%.*s", (int)strcspn(in_ms, "_"), in_ms);
        if (text_matches(name, bare) || text_matches(name, in_ms)) {
            options.slo_ms[which] =
                parse_duration(state, text + name_size + 1, text_matches(name, in_ms));
            return;
        }
    }
    argp_error(state, "the SLO is \"%s\"; expected ttft, tpot or e2e, as in ttft=500ms", text);
}

static void parse_slos(struct argp_state *state, char *text, const cli_option *o)
{
    for (char *item; (item = next_item(&text));) {
        parse_slo(state, item);
    }
}

static void parse_concurrencies(struct argp_state *state, char *text, const cli_option *o)
{
    for (char *item; (item = next_item(&text));) {
        if (options.run_count == REPLAY_RUNS_MAX) {
            argp_error(state, "--concurrency takes up to %d numbers", REPLAY_RUNS_MAX);
            return;
        }
        options.concurrencies[options.run_count++] = (unsigned)parse_count(state, item, o);
    }
}

static void parse_uuids(struct argp_state *state, char *text, const cli_option *o)
{
    for (char *item; (item = next_item(&text));) {
        if (uuid_count == REPLAY_GPUS_MAX) {
            argp_error(state, "--gpu-uuid takes up to %d GPUs", REPLAY_GPUS_MAX);
            return;
        }
        options.gpu_uuids[uuid_count++] = parse_name(state, item, o);
    }
}

static void settle_workload(struct argp_state *state)
{
    static const unsigned usual[] = {1, 25, 50, 100};
    bool lengths = options.input_tokens || options.output_tokens;
    if (lengths + (preset != NULL) + (options.trace != NULL) > 1) {
        argp_error(state, "give only one of --preset, --trace, and --input-tokens with "
                          "--output-tokens");
    }
    if (lengths && !(options.input_tokens && options.output_tokens)) {
        argp_error(state, "--input-tokens and --output-tokens go together");
    }
    if (options.speed > 0 && !options.trace) {
        argp_error(state, "--speed is for a --trace");
    }
    options.speed = options.speed > 0 ? options.speed : 1;
    if (!lengths && !options.trace) {
        preset = preset ? preset : presets;
        options.input_tokens = preset->input_tokens;
        options.output_tokens = preset->output_tokens;
    }
    if (options.trace && (options.request_rate > 0 || options.shared_prefix || options.find_max)) {
        argp_error(state,
                   "--request-rate, --shared-prefix and --find-max do not go with a --trace");
    }
    if (options.shared_prefix > options.input_tokens) {
        argp_error(state,
                   "--shared-prefix is a part of the %u input tokens, so it cannot be longer",
                   options.input_tokens);
    }
    if (options.find_max &&
        options.slo_ms[LATENCY_TTFT] + options.slo_ms[LATENCY_TPOT] + options.slo_ms[LATENCY_E2E] ==
            0) {
        argp_error(state, "--find-max needs an --slo");
    }
    if (options.find_max && options.run_count > 1) {
        argp_error(state, "--find-max takes one --concurrency, to start from");
    }
    if (options.run_count == 0 && (options.trace || options.request_rate > 0)) {
        options.run_count = 1;
    } else if (options.run_count == 0 && options.find_max) {
        options.concurrencies[options.run_count++] = 1;
    } else if (options.run_count == 0) {
        options.run_count = COUNT_OF(usual);
        memcpy(options.concurrencies, usual, sizeof usual);
    }
}

static void settle_gpus(struct argp_state *state)
{
    options.gpus_given = gpus_counted || uuid_count > 0 || options.gpu_model;
    if (!gpus_counted) {
        options.gpu_count = MAX(uuid_count, (size_t)options.gpus_given);
    }
    if (uuid_count > 0 && uuid_count != options.gpu_count) {
        argp_error(state, "--gpus is %zu, but --gpu-uuid names %zu", options.gpu_count, uuid_count);
    }
    if ((options.gpu_count > 0) != (options.gpu_model != NULL)) {
        argp_error(state, options.gpu_model ? "--gpu-model does not go with --gpus 0"
                                            : "--gpus and --gpu-uuid need a --gpu-model");
    }
}

static void settle(struct argp_state *state)
{
    settle_workload(state);
    settle_gpus(state);
}

static int run_replay(const arguments *given)
{
    int refused = recording_check(given);
    if (refused) {
        return refused;
    }
    options.url = given->words[0];
    options.origin = recording_origin();
    tw_error error;
    json_t *records = json_array();
    tw_status status = replay_measure(&options, progress_start("requests"), records, &error);
    progress_stop();
    /* First, as a closed pipe on the output would end the program. */
    int exit_status = recording_write(given, records);
    if (json_array_size(records) > 0) {
        replay_report(records, given->json);
    }
    json_decref(records);
    if (status == TW_OK) {
        return exit_status;
    }
    return cli_fail(&error) == EXIT_USAGE ? EXIT_USAGE : EXIT_UNDECIDED;
}

static const cli_option option_list[] = {
    {"model", "NAME", "The model, as the server names it (default: its only one)", option_name,
     &options.model, 1, NAME_MAX_BYTES},
    {"api", "API", "completions or chat (default: the first that it has)", parse_api},
    {"preset", "NAME", "chat (the default), 128 tokens in and 128 out; or summary, 4096 and 512",
     parse_preset},
    {"input-tokens", "N", "The length of each prompt", option_count, &options.input_tokens, 1,
     REPLAY_TOKENS_MAX},
    {"output-tokens", "N", "The length of each answer", option_count, &options.output_tokens, 1,
     REPLAY_TOKENS_MAX},
    {"trace", "FILE",
     "A CSV file of timestamp, input_tokens and output_tokens; or Mooncake's JSON Lines",
     option_text, &options.trace},
    {"speed", "TIMES", "Replay the trace this many times as fast", parse_speed},
    {"request-rate", "R", "Send this many requests a second, at random times", parse_rate},
    {"find-max", NULL, "Search for the highest concurrency, or --request-rate, that meets the SLO",
     option_flag, &options.find_max},
    {"shared-prefix", "N", "Start every prompt of a run with the same N tokens", option_count,
     &options.shared_prefix, 0, REPLAY_TOKENS_MAX},
    {"concurrency", "N,...",
     "Requests in flight, a run for each (default: 1,25,50,100; for a trace or a rate, no limit)",
     parse_concurrencies, .low = 1, .high = REPLAY_CONCURRENCY_MAX},
    {"requests", "N",
     "Requests in a run (default: 4 times the concurrency, and at least 16; or the whole trace)",
     option_count, &options.requests, 1, REPLAY_REQUESTS_MAX},
    {"slo", "LIMITS", "What goodput counts, like ttft=500ms,tpot=50ms,e2e=10s", parse_slos},
    {"timeout", "SECONDS", "How long the server may be silent (default: 120)", parse_time,
     &options.timeout_s},
    {"deadline", "SECONDS", "Stop after this long, with the results so far", parse_time,
     &options.deadline_s},
    {"gpu-model", "NAME",
     "The server's GPUs (default: this machine's, if the server is on loopback)", option_name,
     &options.gpu_model, 1, NAME_MAX_BYTES},
    {"gpu-uuid", "UUID,...", "Which ones they are", parse_uuids, .low = 1, .high = NAME_MAX_BYTES},
    {"gpus", "N", "How many they are; 0 for a server on the CPU", parse_gpus,
     .high = REPLAY_GPUS_MAX},
    {0},
};

const command replay_command = {
    "replay",
    "Load an OpenAI-compatible server, and measure its answers",
    "URL",
    "URL is the server's, with or without /v1. A key comes from OPENAI_API_KEY.\n\n"
    "Example:\n  tensorwell replay localhost:8000 --model llama --slo ttft=500ms,tpot=50ms\n"
    "  tensorwell replay localhost:8000 --model llama --trace day.csv -o runs.jsonl",
    1,
    1,
    .run = run_replay,
    .options = {option_list, settle, &recording_options},
};
