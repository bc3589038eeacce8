/* hf:// addresses, and the user's settings for the Hugging Face Hub, both as huggingface_hub has
 * them: hf://[datasets/|models/|spaces/|kernels/]OWNER/NAME[@REVISION][/PATH] */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define HUB_SCHEME "hf://"

/* It points into the text that was parsed. */
typedef struct hub_address {
    const char *type;        /* as the API spells it, such as "datasets" */
    const char *type_prefix; /* as addresses do: "datasets/", or nothing for a model */
    slice repository;
    slice revision; /* may have escapes, as in refs%2Fpr%2F1; empty for the default */
    slice path;
} hub_address;

tw_status hub_parse(const char *text, hub_address *parsed, tw_error *error);

bool hub_is_commit(slice revision);

/* Appends the Hub's URL, with no '/' at its end. */
tw_status hub_endpoint(buffer *url, tw_error *error);

/* Appends the token, if the user has one, and where it came from. */
tw_status hub_token(buffer *token, buffer *origin, tw_error *error);
