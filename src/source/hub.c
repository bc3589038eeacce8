/* Repositories of the Hugging Face Hub as a source.
 *
 * Opening one turns its revision into a commit, which every later request names. So a push changes
 * nothing for a dataset that is open. A file's version is the id of its contents in Git, so a saved
 * state and the cache outlast the commits that leave the files alone. */
#include "base/text.h"
#include "s3/client/web.h"
#include "s3/protocol/encoding.h"
#include "source/glob.h"
#include "source/hub_address.h"
#include "source/remote.h"
#include "store/format/url.h"

#include <stdlib.h>

#define OID_MAX_BYTES 128
#define PAGES_MAX 1000000

typedef struct repository {
    web_site site;
    hub_address address; /* its slices hold only while it opens */
    buffer api;          /* the URL of the repository in the API */
    buffer page;         /* that of its page for people */
    buffer commit;
    buffer token_origin;
} repository;

/* ---- Refusals ---- */

static void explain(const web_site *site, const s3_call *c, tw_error *outcome)
{
    const repository *r = site->context;
    slice code = call_field(c, "x-error-code");
    slice message = call_field(c, "x-error-message");
    char said[512];
    text_printable((slice){message.data, MIN(message.size, 120)}, said, sizeof said);
    tw_error token;
    if (site->token.size > 0) {
        error_set(&token, TW_OK, "the token came from %.*s",
                  SLICE_ARG(buffer_slice(&r->token_origin)));
    } else {
        error_set(&token, TW_OK, "no token was sent, so set HF_TOKEN or run `hf auth login`");
    }
    bool reads = c->kind == CALL_READ;
    if (slice_is(code, "GatedRepo")) {
        error_set(outcome, TW_DENIED, "the repository is gated; ask for access at %.*s; %s",
                  SLICE_ARG(buffer_slice(&r->page)), token.message);
    } else if (slice_is(code, "RevisionNotFound")) {
        error_set(outcome, reads ? TW_CHANGED : TW_NOT_FOUND,
                  "the repository has no such revision");
    } else if (c->status == 401 && strstr(said, "Invalid credentials")) {
        error_set(outcome, TW_DENIED, "the Hub does not accept the token; %s", token.message);
    } else if (slice_is(code, "RepoNotFound") || (c->status == 401 && !reads)) {
        /* The Hub does not tell a stranger which of the two it is. */
        error_set(outcome, reads ? TW_CHANGED : TW_NOT_FOUND,
                  "there is no such repository, or it is private; %s%s", token.message,
                  r->address.type_prefix[0] ? ""
                                            : "; a dataset's address starts with hf://datasets/");
    } else if (c->status == 401 || c->status == 403) {
        error_set(outcome, TW_DENIED, "the Hub denies access (HTTP %ld%s%s); %s", c->status,
                  said[0] ? ": " : "", said, token.message);
    } else if (c->status == 429 && site->token.size == 0) {
        error_set(outcome, TW_IO,
                  "the Hub's rate limit is reached (HTTP 429), which is higher with HF_TOKEN set");
    }
}

static tw_status fail_malformed(tw_error *error)
{
    return fail(error, TW_IO, "the server does not answer as the Hub does; check HF_ENDPOINT");
}

/* ---- Opening ---- */

static tw_status take_commit(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    TRY(outcome);
    repository *r = context;
    json_t *answer = json_loadb(c->document.data, c->document.size, JSON_ALLOW_NUL, NULL);
    const char *commit = json_string_value(json_object_get(answer, "sha"));
    buffer_add_text(&r->commit, commit ? commit : "");
    json_decref(answer);
    return hub_is_commit(buffer_slice(&r->commit)) ? TW_OK : fail_malformed(error);
}

static tw_status ask_commit(repository *r, interrupter stop, tw_error *error)
{
    slice revision = r->address.revision.size > 0 ? r->address.revision : slice_of("main");
    char plain[KEY_MAX_BYTES];
    buffer asked = {0};
    buffer_printf(&asked, "%s/revision/", buffer_text(&r->api));
    uri_encode(&asked, uri_decode(revision, false, plain), false);
    buffer_add_text(&asked, "?expand=sha");
    s3_session *s = NULL;
    tw_status status =
        asked.failed ? fail_memory(error) : session_open(r->site.client, 1, stop, &s, error);
    if (status == TW_OK) {
        status = web_get(s, buffer_slice(&asked), take_commit, r, error);
    }
    session_close(s);
    buffer_free(&asked);
    return status;
}

static tw_status connect_to_hub(repository *r, remote_place *p, interrupter stop, tw_error *error)
{
    const hub_address *a = &r->address;
    web_site *site = &r->site;
    TRY(hub_endpoint(&p->identity, error));
    slice hub = buffer_slice(&p->identity);
    TRY(web_open(site, hub, error));
    TRY(hub_token(&site->token, &r->token_origin, error));
    site->encodes_keys = site->is_immutable = true;
    site->explain = explain;
    site->context = r;
    buffer_printf(&r->api, "%.*s/api/%s/%.*s", SLICE_ARG(hub), a->type, SLICE_ARG(a->repository));
    buffer_printf(&r->page, "%.*s/%s%.*s", SLICE_ARG(hub), a->type_prefix,
                  SLICE_ARG(a->repository));

    slice saved = buffer_slice(&p->pinned);
    text_cut(&saved, '@');
    if (hub_is_commit(saved) || hub_is_commit(a->revision)) {
        buffer_add(&r->commit, hub_is_commit(saved) ? saved : a->revision);
    } else {
        TRY(ask_commit(r, stop, error));
    }
    buffer_printf(&site->base, "%s/resolve/%s/", buffer_text(&r->page), buffer_text(&r->commit));
    return r->api.failed || r->page.failed || r->commit.failed || site->base.failed
               ? fail_memory(error)
               : TW_OK;
}

static tw_status open_repository(remote_place *p, const dataset_request *request, tw_error *error)
{
    repository *r = p->state = calloc(1, sizeof *r);
    if (!r) {
        return fail_memory(error);
    }
    const hub_address *a = &r->address;
    TRY(hub_parse(request->address, &r->address, error));
    TRY(source_blame(connect_to_hub(r, p, request->stop, error), "", request->address, error));
    p->client = r->site.client;
    p->key = a->path;
    buffer_printf(&p->label, HUB_SCHEME "%s%.*s%s%.*s/", a->type_prefix, SLICE_ARG(a->repository),
                  a->revision.size > 0 ? "@" : "", SLICE_ARG(a->revision));
    buffer_clear(&p->pinned);
    buffer_printf(&p->pinned, HUB_SCHEME "%s%.*s@%s", a->type_prefix, SLICE_ARG(a->repository),
                  buffer_text(&r->commit));
    return TW_OK;
}

static void close_repository(remote_place *p)
{
    repository *r = p->state;
    if (r) {
        web_close(&r->site);
        buffer_free(&r->api);
        buffer_free(&r->page);
        buffer_free(&r->commit);
        buffer_free(&r->token_origin);
        free(r);
    }
}

/* ---- Listing ---- */

typedef struct tree_lister {
    slice prefix;
    bool by_folder;
    s3_visit_fn *visit;
    void *context;
    buffer url; /* of the next page */
    size_t pages;
} tree_lister;

static tw_status visit_entry(const tree_lister *l, json_t *entry, tw_error *error)
{
    const char *type = NULL;
    const char *path = NULL;
    if (json_unpack(entry, "{ss ss}", "type", &type, "path", &path) != 0 ||
        strlen(path) > KEY_MAX_BYTES || !slice_starts_with(slice_of(path), l->prefix)) {
        return fail_malformed(error);
    }
    if (strcmp(type, "directory") == 0) {
        char folder[KEY_MAX_BYTES + 1];
        s3_object o = {key_as_folder(slice_of(path), folder), slice_of("")};
        return l->by_folder ? l->visit(l->context, &o, true, error) : TW_OK;
    }
    const char *oid = "";
    json_int_t size = 0;
    if (json_unpack(entry, "{sI s?s}", "size", &size, "oid", &oid) != 0 || size < 0 ||
        (uint64_t)size > MIB * GIB || strlen(oid) > OID_MAX_BYTES ||
        !http_is_printable(slice_of(oid))) {
        return fail_malformed(error);
    }
    return l->visit(l->context, &(s3_object){slice_of(path), slice_of(oid), (uint64_t)size}, false,
                    error);
}

static tw_status take_page(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    tree_lister *l = context;
    slice next = web_next_link(call_field(c, "link"));
    slice code = call_field(c, "x-error-code");
    bool repeats = slice_equal(next, buffer_slice(&l->url)) || ++l->pages > PAGES_MAX;
    buffer_clear(&l->url);
    /* There is no such folder. Past the first page, that would leave files out. */
    if (outcome == TW_NOT_FOUND && l->pages == 1 && l->prefix.size > 0 && c->status == 404 &&
        (code.size == 0 || slice_is(code, "EntryNotFound"))) {
        return TW_OK;
    }
    if (outcome == TW_NOT_FOUND && l->pages > 1) {
        return fail(error, TW_IO, "the Hub has lost its place in the listing; try again");
    }
    TRY(outcome);
    if (slice_starts_with(next, slice_of("/"))) {
        buffer_add_text(&l->url, c->client->url);
    }
    buffer_add(&l->url, next);
    json_t *entries = json_loadb(c->document.data, c->document.size, 0, NULL);
    bool leads_on = next.size == 0 || strncmp(buffer_text(&l->url), "http", strlen("http")) == 0;
    tw_status status =
        json_is_array(entries) && leads_on && !repeats ? TW_OK : fail_malformed(error);
    for (size_t i = 0; status == TW_OK && i < json_array_size(entries); i++) {
        status = visit_entry(l, json_array_get(entries, i), error);
    }
    json_decref(entries);
    return status;
}

static tw_status list_tree(const remote_access *a, slice prefix, bool by_folder, s3_visit_fn *visit,
                           void *context, tw_error *error)
{
    repository *r = a->place->state;
    tree_lister l = {prefix, by_folder, visit, context};
    buffer_printf(&l.url, "%s/tree/%s", buffer_text(&r->api), buffer_text(&r->commit));
    if (prefix.size > 0) {
        buffer_add_byte(&l.url, '/');
        uri_encode(&l.url, (slice){prefix.data, prefix.size - 1}, false);
    }
    buffer_printf(&l.url, "?recursive=%s&expand=false", by_folder ? "false" : "true");
    tw_status status = TW_OK;
    while (status == TW_OK && (l.url.size > 0 || l.url.failed)) {
        status = l.url.failed ? fail_memory(error)
                              : web_get(a->session, buffer_slice(&l.url), take_page, &l, error);
    }
    buffer_free(&l.url);
    return status;
}

typedef struct finder {
    const s3_search *search;
    slice key;
    bool found;
} finder;

static tw_status pass_on_match(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    finder *f = context;
    if (is_folder || !slice_equal(o->key, f->key)) {
        return TW_OK;
    }
    f->found = true;
    return f->search->visit(f->search->context, o, false, error);
}

/* Only a listing gives a file's id on every mirror. */
static tw_status find(const remote_access *a, s3_search *search, tw_error *error)
{
    for (const slice *key = search->keys; key < search->keys + search->count; key++) {
        const char *slash = memrchr(key->data, '/', key->size);
        slice folder = {key->data, slash ? (size_t)(slash + 1 - key->data) : 0};
        finder f = {search, *key};
        TRY(list_tree(a, folder, true, pass_on_match, &f, error));
        if (!f.found) {
            search->failed = key;
            return fail(error, TW_NOT_FOUND, "no such file");
        }
    }
    return TW_OK;
}

static const remote_kind hub_kind = {
    .name = "hf",
    .finds_by_listing = true,
    .open = open_repository,
    .close = close_repository,
    .list = list_tree,
    .find = find,
    .fetch = remote_fetch_by_session,
};

/* ---- The source ---- */

static tw_status open_dataset(dataset *d, const dataset_request *request, tw_error *error)
{
    /* Requests are rationed, so none is spent on the chance that a pattern is a file's name. */
    hub_address a;
    TRY(hub_parse(request->address, &a, error));
    bool is_pattern = strchr(a.path.data, '*') || glob_is_range(a.path.data);
    if (is_pattern && !request->one_object && !request->glob && !request->names) {
        return fail(error, TW_NOT_FOUND, "%s: no such file", request->address);
    }
    return remote_open(&hub_kind, d, request, error);
}

static tw_status list(source_context *c, const char *address, source_listing *l, tw_error *error)
{
    return remote_list(&hub_kind, HUB_SCHEME, c, address, l, error);
}

static tw_status add_pinned(const remote_access *a, void *context, tw_error *error)
{
    const remote_place *p = a->place;
    buffer_printf(context, "%.*s%s%.*s", SLICE_ARG(buffer_slice(&p->pinned)),
                  p->key.size > 0 ? "/" : "", SLICE_ARG(p->key));
    return TW_OK;
}

static tw_status pin(source_context *c, const char *address, buffer *pinned, tw_error *error)
{
    return remote_visit(&hub_kind, &(dataset_request){address, .stop = c->stop}, add_pinned, pinned,
                        error);
}

const source_ops hub_source = {
    .prefix = HUB_SCHEME,
    .is_remote = true,
    .open = open_dataset,
    .list = list,
    .pin = pin,
    .write = source_refuse_write,
    .remove = source_refuse_remove,
};
