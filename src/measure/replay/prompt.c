#include "measure/replay/prompt.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>

#define WORD_COUNT 256

const char *const field_names[FIELD_COUNT] = {"min_tokens", "ignore_eos", "stream_options",
                                              "max_tokens"};

/* Common enough to be one token each, and of one length for a tokenizer that takes bytes. */
static const char words[] =
    " able area away back ball band bank base bear beat best bill bird blue boat body"
    " book call camp card care case cell city club cold come cook copy cost dark data"
    " date deal deep door down draw drop east easy edge face fact fair fall farm fast"
    " feel file film find fine fire firm fish five flow food foot form four free full"
    " fund game gift give goal gold good grow hair half hall hand hard have head hear"
    " heat help here high hill hold home hope hour huge idea into iron item join jump"
    " just keep kind king know lake land last late lead left less life lift like line"
    " link list live load long look lose loss love main make many mark meet milk mind"
    " miss moon more most move much must name near need news next nice nine note once"
    " only open over page pain pair park part pass past path pick plan play pool poor"
    " post pull push race rain rate read real rest rich ride ring rise risk road rock"
    " role room rule safe salt same sand save seat seem sell send ship shop show side"
    " sign site size skin slow snow soft some song soon sort star stay step stop such"
    " sure take talk task team tell term test text than that them then they this time"
    " town tree true turn type unit very view wait walk wall want warm wave week well"
    " west what when wide wife wild will wind with wood word work yard year your zero";

_Static_assert(sizeof words == WORD_COUNT * WORD_BYTES + 1, "a space and four letters each");

uint64_t prompt_words(const replay_dialect *dialect, uint64_t input_tokens)
{
    double count = ((double)input_tokens - dialect->fixed_tokens) / dialect->tokens_per_word;
    return (uint64_t)fmax(1, round(count));
}

static int add_json(const char *text, size_t size, void *body)
{
    buffer_append(body, text, size);
    return 0;
}

static void add_fields(const replay_dialect *dialect, uint64_t output_tokens, buffer *body)
{
    const bool *refused = dialect->refused;
    json_t *model = json_string(dialect->model);
    buffer_add_text(body, "{\"model\":");
    json_dump_callback(model, add_json, body, JSON_ENCODE_ANY);
    json_decref(model);
    buffer_printf(body, ",\"stream\":true,\"%s\":%" PRIu64,
                  refused[FIELD_MAX_TOKENS] ? "max_completion_tokens" : "max_tokens",
                  output_tokens);
    if (!refused[FIELD_MIN_TOKENS]) {
        buffer_printf(body, ",\"min_tokens\":%" PRIu64, output_tokens);
    }
    if (!refused[FIELD_IGNORE_EOS]) {
        buffer_add_text(body, ",\"ignore_eos\":true");
    }
    if (!refused[FIELD_STREAM_OPTIONS]) {
        buffer_add_text(body, ",\"stream_options\":{\"include_usage\":true}");
    }
}

void prompt_write(const replay_dialect *dialect, uint64_t input_tokens, uint64_t output_tokens,
                  uint64_t seed, const prompt_prefix *prefix, buffer *body)
{
    bool chat = dialect->api == API_CHAT;
    buffer_clear(body);
    add_fields(dialect, output_tokens, body);
    buffer_add_text(body,
                    chat ? ",\"messages\":[{\"role\":\"user\",\"content\":\"" : ",\"prompt\":\"");
    seed = mix64(seed);
    for (uint64_t i = 0, count = prompt_words(dialect, input_tokens); i < count; i++) {
        size_t block = prefix->count
                           ? (size_t)((double)i * dialect->tokens_per_word) / prefix->block_tokens
                           : 0;
        uint64_t own =
            block < prefix->count ? mix64(prefix->seed ^ mix64(prefix->ids[block] + 1)) : seed;
        buffer_append(body, words + mix64(own + i) % WORD_COUNT * WORD_BYTES, WORD_BYTES);
    }
    buffer_add_text(body, chat ? "\"}]}" : "\"}");
}
