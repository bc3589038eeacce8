/* Where the server is, and the secrets that go with it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef enum replay_api {
    API_ANY,
    API_COMPLETIONS,
    API_CHAT,
    API_COUNT,
} replay_api;

typedef struct replay_server {
    char *urls[API_COUNT]; /* with any password and query; none for API_ANY */
    char *models_url;
    char *name;     /* without them */
    replay_api api; /* the one that the URL names */
    bool local;
    char *key;      /* or NULL */
    buffer secrets; /* each ends in a NUL */
} replay_server;

/* Takes the key from OPENAI_API_KEY. Call server_forget whatever the result. */
tw_status server_locate(const char *url, replay_server *server, tw_error *error);
void server_forget(replay_server *server);

/* Adds the start of what the server said to `out`, without any secret that it repeats. */
void server_quote(const replay_server *server, slice said, buffer *out);
