/* Each event is a JSON chunk, with a choice (text, or a finish reason), token counts, or an error.
 * The first token's time is that of the first event with text, and the last token's that of the
 * finish. A pattern is the latest event that held only text; one that fits it is not parsed. */
#include "measure/replay/answer.h"

#include "base/text.h"

#include <jansson.h>
#include <stdlib.h>

#define OPENING_MAX_BYTES (64 * KIB)
#define JSON_FLAGS JSON_ALLOW_NUL
#define COUNT_MAX INT32_MAX

/* More events than these are a stream without end. */
#define EVENTS_PER_TOKEN 16
#define EVENTS_BESIDES 16384

/* Events this short on average hold one token each, and text has at least so many bytes a token. */
#define ONE_TOKEN_BYTES_MAX 8
#define TOKEN_BYTES_MIN 2
#define TOOL_CALL_BYTES 1024 /* its size is not looked at, so it counts as many tokens */

void answer_start(replay_answer *a, const replay_server *server, uint64_t output_tokens)
{
    answer_free(a);
    *a = (replay_answer){
        .server = server,
        .tokens = {.input = TOKENS_UNKNOWN, .output = TOKENS_UNKNOWN, .cached = TOKENS_UNKNOWN},
        .events_left = output_tokens * EVENTS_PER_TOKEN + EVENTS_BESIDES};
}

void answer_free(replay_answer *a)
{
    events_free(&a->events);
    buffer_free(&a->pattern);
    buffer_free(&a->opening);
    buffer_free(&a->problem);
}

static void complain(replay_answer *a, const char *what, slice said)
{
    buffer_set(&a->problem, slice_of(what));
    if (said.size > 0) {
        buffer_add_text(&a->problem, ": ");
        server_quote(a->server, said, &a->problem);
    }
}

/* Quotes the message in an error document, or else all of it. */
static void complain_of_document(replay_answer *a, const char *what, slice text)
{
    static const char *const wrappers[] = {"error", "detail", "message"};
    json_t *document = json_loadb(text.data, text.size, JSON_FLAGS, NULL);
    const json_t *inner = document;
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        const json_t *member = json_object_get(inner, wrappers[i]);
        inner = member && !json_is_null(member) ? member : inner;
    }
    /* Written again, so that no escape hides a secret. */
    char *plain = json_is_string(inner) ? strdup(json_string_value(inner))
                                        : json_dumps(inner, JSON_ENCODE_ANY);
    complain(a, what, plain ? slice_of(plain) : text);
    free(plain);
    json_decref(document);
}

static void take_count(const json_t *object, const char *name, int64_t *count)
{
    const json_t *value = json_object_get(object, name);
    if (json_is_number(value) && json_number_value(value) >= 0 &&
        json_number_value(value) <= COUNT_MAX) {
        *count = (int64_t)json_number_value(value);
    }
}

/* A chat opens with its role and no text, which some servers send before they have a token. */
static size_t text_size_of(replay_answer *a, const json_t *choice)
{
    static const char *const kinds[] = {"content", "reasoning_content", "reasoning", "refusal",
                                        "tool_calls"};
    const json_t *delta = json_object_get(choice, "delta");
    size_t size = json_string_length(json_object_get(choice, "text"));
    for (size_t i = 0; delta && i < COUNT_OF(kinds); i++) {
        const json_t *part = json_object_get(delta, kinds[i]);
        size_t own = json_string_length(part) + json_array_size(part) * TOOL_CALL_BYTES;
        a->shows_reasoning |=
            own > 0 && slice_starts_with(slice_of(kinds[i]), slice_of("reasoning"));
        size += own;
    }
    return size;
}

static void take_time(replay_answer *a, size_t text_bytes, bool finishes, int64_t now_ns)
{
    bool text = text_bytes > 0;
    if (a->events_left-- == 0) {
        complain(a, "the stream goes on far past the tokens asked for", (slice){0});
    }
    if (a->finished && !text) {
        return;
    }
    replay_tokens *t = &a->tokens;
    t->paced |= t->first_ns && now_ns > t->first_ns && (text || !finishes);
    t->first_ns = text && !t->first_ns ? now_ns : t->first_ns;
    a->timed_events += t->first_ns && (text || !finishes);
    a->text_bytes += (int64_t)text_bytes;
    /* Special tokens have no text, so the last token may be as late as the finish. */
    t->last_ns = now_ns;
    a->first_choice_ns = a->first_choice_ns ? a->first_choice_ns : now_ns;
    a->finished |= finishes;
}

/* Most events differ from the one before in their text alone, and parsing them would be a third of
 * the client's work. */
static void keep_pattern(replay_answer *a, slice data)
{
    static const slice keys[] = {SLICE("\"text\":"), SLICE("\"content\":")};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *key = memmem(data.data, data.size, keys[i].data, keys[i].size);
        slice rest =
            key ? slice_from(data, (size_t)(key - data.data) + keys[i].size) : slice_of("");
        text_skip(&rest, " ");
        if (!text_skip(&rest, "\"")) {
            continue;
        }
        slice text = text_cut(&rest, '"');
        if (!memchr(text.data, '\\', text.size)) {
            buffer_set(&a->pattern, data);
            a->pattern_head = (size_t)(text.data - data.data);
            a->pattern_tail = rest.size + 1;
        }
        return;
    }
}

static bool fits_pattern(const replay_answer *a, slice data)
{
    slice pattern = buffer_slice(&a->pattern);
    if (pattern.size == 0 || data.size <= a->pattern_head + a->pattern_tail ||
        !slice_starts_with(data, (slice){pattern.data, a->pattern_head}) ||
        !slice_ends_with(data, slice_from(pattern, pattern.size - a->pattern_tail))) {
        return false;
    }
    slice text = {data.data + a->pattern_head, data.size - a->pattern_head - a->pattern_tail};
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '"' || text.data[i] == '\\' || (uint8_t)text.data[i] < ' ') {
            return false;
        }
    }
    return text_is_utf8(text);
}

static void take_choice(replay_answer *a, const json_t *choice, slice data, int64_t now_ns)
{
    const char *given = json_string_value(json_object_get(choice, "finish_reason"));
    slice reason = slice_of(given ? given : "");
    if (slice_is(reason, "error") || slice_is(reason, "abort")) {
        complain(a, "the server gave the request up", reason);
    }
    size_t text_bytes = text_size_of(a, choice);
    take_time(a, text_bytes, reason.size > 0, now_ns);
    a->silent_events += !a->tokens.first_ns &&
                        !json_is_string(json_object_get(json_object_get(choice, "delta"), "role"));
    if (text_bytes > 0 && reason.size == 0) {
        keep_pattern(a, data);
    }
}

static bool reports_error(const json_t *chunk)
{
    const json_t *error = json_object_get(chunk, "error");
    const char *kind = json_string_value(json_object_get(chunk, "object"));
    return (error && !json_is_null(error)) || (kind && strcmp(kind, "error") == 0);
}

static void take_event(replay_answer *a, event e, int64_t now_ns)
{
    a->streamed = true;
    slice data = text_trim(e.data);
    if (!e.error && (data.size == 0 || slice_is(data, "[DONE]"))) {
        a->done = data.size > 0;
        return;
    }
    if (!e.error && fits_pattern(a, data)) {
        take_time(a, data.size - a->pattern_head - a->pattern_tail, false, now_ns);
        return;
    }
    json_t *chunk = json_loadb(data.data, data.size, JSON_FLAGS, NULL);
    const json_t *choice = json_array_get(json_object_get(chunk, "choices"), 0);
    const json_t *usage = json_object_get(chunk, "usage");
    if (e.error || reports_error(chunk)) {
        complain_of_document(a, "an error in the stream", data);
    } else if (!chunk) {
        complain(a, "an event that is not JSON", data);
    } else if (choice) {
        take_choice(a, choice, data, now_ns);
    }
    take_count(usage, "prompt_tokens", &a->tokens.input);
    take_count(usage, "completion_tokens", &a->tokens.output);
    take_count(json_object_get(usage, "prompt_tokens_details"), "cached_tokens", &a->tokens.cached);
    take_count(json_object_get(usage, "completion_tokens_details"), "reasoning_tokens",
               &a->reasoning_tokens);
    take_count(usage, "reasoning_tokens", &a->reasoning_tokens);
    json_decref(chunk);
}

bool answer_take(replay_answer *a, slice bytes, int64_t now_ns)
{
    if (!a->streamed) {
        buffer_append(&a->opening, bytes.data,
                      MIN(bytes.size, OPENING_MAX_BYTES - a->opening.size));
    }
    for (event e; !a->done && !a->problem.size && events_next(&a->events, &bytes, &e);) {
        take_event(a, e, now_ns);
    }
    if (a->events.too_large && !a->problem.size) {
        complain(a, "an event of over 1 MiB", (slice){0});
    }
    return a->problem.size == 0;
}

static void complain_of_status(replay_answer *a, long http_status)
{
    char what[96];
    if (http_status == 401 || http_status == 403) {
        /* What it says may hold a part of the key. */
        snprintf(what, sizeof what, "HTTP %ld: %s", http_status,
                 a->server->key ? "the server refuses the key in OPENAI_API_KEY"
                                : "the server wants a key; set OPENAI_API_KEY");
        complain(a, what, (slice){0});
    } else {
        snprintf(what, sizeof what, "HTTP %ld%s", http_status,
                 http_status / 100 == 3 ? ", a redirect, which is not followed" : "");
        complain_of_document(a, what, slice_of(buffer_text(&a->opening)));
    }
}

/* The tokens that were made before the clock of the first text started. A server shows them as
 * events with no text, or in its count of reasoning tokens, or only by text that is too short for
 * its count. */
static int64_t count_hidden(const replay_answer *a)
{
    int64_t hidden = MAX(a->silent_events, a->shows_reasoning ? 0 : a->reasoning_tokens);
    int64_t timed = a->tokens.output - hidden;
    if (a->timed_events > 1 && 4 * timed > 5 * (a->timed_events + 1) &&
        a->text_bytes < TOKEN_BYTES_MIN * timed &&
        a->text_bytes <= ONE_TOKEN_BYTES_MAX * a->timed_events) {
        timed = 0;
    }
    return MAX(a->tokens.output - MAX(timed, a->timed_events), 0);
}

void answer_end(replay_answer *a, long http_status, const char *trouble)
{
    replay_tokens *t = &a->tokens;
    if (http_status >= 300) {
        complain_of_status(a, http_status);
        return;
    }
    /* The last event may lack its empty line. */
    if (a->problem.size > 0 || (!trouble && a->events.data.size + a->events.line.size > 0 &&
                                !answer_take(a, slice_of("\n\n"), t->last_ns))) {
        return;
    }
    if (trouble && !a->done) {
        complain(a, trouble, (slice){0});
    } else if (!a->streamed) {
        complain_of_document(a, "the answer is not a stream of events",
                             slice_of(buffer_text(&a->opening)));
    } else if (!a->finished && !a->done) {
        complain(a, "the stream ended before the answer did", (slice){0});
    } else if (!t->first_ns && t->output > 0 && a->first_choice_ns) {
        t->first_ns = a->first_choice_ns;
        t->paced = t->last_ns > t->first_ns;
    } else if (!t->first_ns) {
        complain(a, "the answer has no tokens", (slice){0});
    } else if (t->output == 0) {
        /* There was text, so these zeros only hold a place. */
        t->input = t->output = t->cached = TOKENS_UNKNOWN;
    } else {
        t->hidden = count_hidden(a);
    }
}
