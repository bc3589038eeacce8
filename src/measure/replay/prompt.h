/* The body of a request: random words, in the form that the server takes. */
#pragma once

#include "measure/replay/server.h"

#define WORD_BYTES 5

/* Fields that not every server knows. */
typedef enum replay_field {
    FIELD_MIN_TOKENS,
    FIELD_IGNORE_EOS,
    FIELD_STREAM_OPTIONS,
    FIELD_MAX_TOKENS, /* without it, max_completion_tokens */
    FIELD_COUNT,
} replay_field;

extern const char *const field_names[FIELD_COUNT];

typedef struct replay_dialect {
    const char *model; /* UTF-8 */
    replay_api api;
    bool refused[FIELD_COUNT];

    /* A prompt has this many tokens, and so many more for each word. */
    double fixed_tokens;
    double tokens_per_word;
} replay_dialect;

/* The start of a prompt, as blocks. Prompts whose blocks have the same ids start with the same
 * words. */
typedef struct prompt_prefix {
    const uint64_t *ids;
    size_t count;
    uint64_t block_tokens;
    uint64_t seed;
} prompt_prefix;

/* At least one. */
uint64_t prompt_words(const replay_dialect *dialect, uint64_t input_tokens);

/* Replaces the contents of `body`. Each seed gives other words. */
void prompt_write(const replay_dialect *dialect, uint64_t input_tokens, uint64_t output_tokens,
                  uint64_t seed, const prompt_prefix *prefix, buffer *body);
