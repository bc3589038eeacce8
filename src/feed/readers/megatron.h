/* Megatron's .bin and .idx, for the formats of tokens. */
#pragma once

#include "feed/readers/reader.h"

#define TOKENS_FIELD "input_ids"

/* The dtype that the user has given, or NULL. */
tw_status tokens_given_dtype(const index_request *request, const dtype **given, tw_error *error);

/* Whether Megatron's index is listed beside the file. */
tw_status megatron_has_index(const index_request *request, bool *found, tw_error *error);

/* These fit reader_ops. */
tw_status megatron_index(const index_request *request, file_index *x, tw_error *error);
bool tokens_widen(field *into, const field *other);
