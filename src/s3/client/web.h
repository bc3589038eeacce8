/* Plain HTTP servers, through the S3 client's sessions, and so with its connections and retries.
 *
 * A site is one origin. A call's key is put between the site's `base` and its `query`. Redirects
 * are followed here and not by libcurl, for two reasons: only the origin may see the token, and the
 * place that a key leads to is remembered, so that a file's many ranges cost the origin one
 * request. Such a place is often signed, and expires. When it refuses a call, the origin is asked
 * again. */
#pragma once

#include "s3/client/session.h"

#include <jansson.h>

typedef struct web_site web_site;

struct web_site {
    s3_client *client;

    /* Set these before the first call that needs them. */
    buffer base;
    buffer query; /* with its '?' */
    buffer token;
    bool encodes_keys; /* else they are parts of URLs already */
    bool is_immutable; /* a key's bytes never change, whatever ETags the servers give them */

    /* May put a better error in place of that for the origin's refusal. It may be NULL. */
    void (*explain)(const web_site *site, const s3_call *c, tw_error *outcome);
    const void *context;

    atomic_bool ignores_ranges; /* by its latest reply to one */
    _Atomic int64_t paused_until_ns;
    json_t *places; /* by key; under web.c's lock */
};

/* The scheme, any user, the host and the port. */
slice web_origin(slice url);

/* Appends a URL for messages: without its user, password and query, which may be secret. */
void web_add_shown(buffer *shown, slice url);

/* The site starts as zeros, must not move, and is closed even after a failure. */
tw_status web_open(web_site *site, slice url, tw_error *error);
void web_close(web_site *site);

/* GETs a whole URL. `finish` finds the reply in the call's `document`. */
tw_status web_get(s3_session *s, slice url, s3_finish_fn *finish, void *context, tw_error *error);

/* The URL with rel="next" in a Link header, or nothing. */
slice web_next_link(slice header);

/* The seconds that a Retry-After header, or else a RateLimit header, asks to wait; or 0. */
uint64_t web_pause_s(slice retry_after, slice rate_limit);
