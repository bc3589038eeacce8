/* A program's own protocol as a source. The program lists, and reads one range at a time. Joining
 * neighbouring reads, running several at once, the order and the cache are done here. */
#include "source/supplied.h"

#include "base/interrupt.h"
#include "base/text.h"
#include "base/threads.h"
#include "source/remote.h"
#include "store/format/url.h"

#include <stdlib.h>

#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-._:"
#define ETAG_MAX_BYTES 256
#define RANGE_BYTES (8 * MIB)
#define GAP_BYTES (64 * KIB)

/* ---- The list of protocols. The latest comes first, and none is ever freed. ---- */

typedef struct registration {
    struct registration *next;
    tw_protocol protocol;
    char scheme[];
} registration;

static registration *_Atomic registrations;

tw_status tw_protocol_register(const tw_protocol *protocol, tw_error *error)
{
    if (!protocol || protocol->struct_size < sizeof *protocol || !protocol->list ||
        !protocol->find || !protocol->read) {
        return fail(error, TW_INVALID, "a tw_protocol needs its struct_size, list, find and read");
    }
    const char *scheme = protocol->scheme ? protocol->scheme : "";
    if (scheme[strspn(scheme, SCHEME_CHARACTERS)]) {
        return fail(error, TW_INVALID, "the scheme is \"%s\"; expected a name like gs", scheme);
    }
    registration *added = calloc(1, sizeof *added + strlen(scheme) + 1);
    if (!added) {
        return fail_memory(error);
    }
    added->protocol = *protocol;
    added->protocol.scheme = memcpy(added->scheme, scheme, strlen(scheme) + 1);
    added->next = registrations;
    while (!atomic_compare_exchange_weak(&registrations, &added->next, added)) {
    }
    return TW_OK;
}

const tw_protocol *supplied_find(const char *address)
{
    size_t size = strspn(address, SCHEME_CHARACTERS);
    if (size < 2 || strncmp(address + size - 1, "://", 3) != 0) {
        return NULL;
    }
    const tw_protocol *for_any = NULL;
    for (const registration *r = registrations; r; r = r->next) {
        if (text_matches((slice){address, size - 1}, r->scheme)) {
            return &r->protocol;
        }
        for_any = !for_any && !r->scheme[0] ? &r->protocol : for_any;
    }
    return for_any;
}

/* ---- Calls ---- */

typedef struct supplier {
    const tw_protocol *protocol;
    s3_counts counts;
} supplier;

/* One call of the program's. */
typedef struct question {
    tw_protocol_call call;
    const tw_protocol *protocol;
    interrupter stop;
    buffer url;
    tw_error problem;
} question;

static bool is_stopped(void *context)
{
    const question *q = context;
    return interrupter_check(q->stop, NULL) != TW_OK || interrupt_is_asked();
}

static tw_status begin(question *q, const remote_access *a, slice key, tw_error *error)
{
    supplier *s = a->place->state;
    *q = (question){{s->protocol->context, NULL, is_stopped, q}, s->protocol, a->stop};
    buffer_printf(&q->url, "%.*s%.*s", SLICE_ARG(buffer_slice(&a->place->label)), SLICE_ARG(key));
    q->call.url = buffer_text(&q->url);
    s->counts.requests++;
    if (q->url.failed) {
        buffer_free(&q->url);
        return fail_memory(error);
    }
    return TW_OK;
}

static tw_status end(question *q, tw_status status, tw_error *error)
{
    buffer_free(&q->url);
    if (status == TW_OK) {
        return TW_OK;
    }
    const char *said = q->problem.message;
    return fail(error, status, "%.2000s", said[0] ? said : "the protocol's function has failed");
}

/* A key is what follows the bucket or the host, if anything does. */
static tw_status open_place(remote_place *p, const dataset_request *request, tw_error *error)
{
    supplier *s = p->state = calloc(1, sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    const char *address = request->address;
    const char *rest = strstr(address, "://") + 3;
    const char *slash = strchr(rest, '/');
    s->protocol = supplied_find(address);
    p->counts = &s->counts;
    p->key = slice_of(slash ? slash + 1 : rest);
    slice root = {address, (size_t)(p->key.data - address)};
    buffer_add(&p->label, root);
    buffer_add(&p->identity, root);
    return TW_OK;
}

static void close_place(remote_place *p)
{
    free(p->state);
}

/* ---- Listing ---- */

typedef struct lister {
    slice prefix;
    bool takes_name; /* else the prefix is the one object's key */
    s3_visit_fn *visit;
    void *context;
    uint64_t count;
    tw_status status;
    tw_error *error;
} lister;

static tw_status pass_on(lister *l, const tw_object_info *info)
{
    slice name = slice_of(l->takes_name && info->key ? info->key : "");
    slice etag = slice_of(info->etag ? info->etag : "");
    if (l->prefix.size + name.size > KEY_MAX_BYTES || (l->takes_name && name.size == 0) ||
        etag.size > ETAG_MAX_BYTES || !http_is_printable(etag) || info->size > MIB * GIB) {
        return fail(l->error, TW_IO,
                    "the listing has no proper name, size or version for \"%.200s\"", name.data);
    }
    char key[KEY_MAX_BYTES + 1];
    memcpy(mempcpy(key, l->prefix.data, l->prefix.size), name.data, name.size);
    s3_object o = {
        {key, l->prefix.size + name.size}, etag, info->size, info->modified_ns / NS_PER_S};
    l->count++;
    return l->visit(l->context, &o, slice_ends_with(name, slice_of("/")), l->error);
}

static bool take_object(const tw_object_info *info, void *context)
{
    lister *l = context;
    if (l->status == TW_OK) {
        l->status = pass_on(l, info);
    }
    return l->status == TW_OK;
}

static tw_status list_folder(const remote_access *a, slice prefix, bool by_folder,
                             s3_visit_fn *visit, void *context, tw_error *error)
{
    question q;
    TRY(begin(&q, a, prefix, error));
    lister l = {prefix, true, visit, context, .error = error};
    tw_status status = q.protocol->list(&q.call, !by_folder, take_object, &l, &q.problem);
    TRY(end(&q, l.status == TW_OK ? status : TW_OK, error));
    return l.status;
}

static tw_status find(const remote_access *a, s3_search *search, tw_error *error)
{
    for (const slice *key = search->keys; key < search->keys + search->count; key++) {
        search->failed = key;
        question q;
        TRY(begin(&q, a, *key, error));
        lister l = {*key, false, search->visit, search->context, .error = error};
        tw_status status = q.protocol->find(&q.call, take_object, &l, &q.problem);
        TRY(end(&q, l.status == TW_OK ? status : TW_OK, error));
        TRY(l.status);
        if (l.count == 0) {
            return fail(error, TW_NOT_FOUND, "no such file");
        }
    }
    search->failed = NULL;
    return TW_OK;
}

/* ---- Reading ---- */

/* The reads that one range covers. */
typedef struct read_run {
    const object_read *reads;
    size_t count;
    uint64_t size;
    bool is_in_place; /* they follow each other, in the object and in memory */
    uint64_t object_size;
    size_t text_at; /* its key and its ETag, each with a NUL */
} read_run;

typedef struct fetcher {
    const remote_access *access;
    buffer runs;
    buffer text;
    const object_read *_Atomic failed;
    tw_error failure; /* owned by whoever sets `failed` */
} fetcher;

static read_run next_run(const object_read *first, const object_read *end)
{
    read_run run = {first, 1, first->size, true};
    for (const object_read *r = first + 1; r < end && r->object == first->object; r++) {
        uint64_t reached = first->offset + run.size;
        if (r->offset < reached || r->offset > reached + GAP_BYTES ||
            r->offset + r->size - first->offset > RANGE_BYTES) {
            break;
        }
        run.is_in_place &= r->offset == reached && r->to == r[-1].to + r[-1].size;
        run.size = r->offset + r->size - first->offset;
        run.count++;
    }
    return run;
}

static tw_status plan_runs(fetcher *f, const s3_fetch *fetch, tw_error *error)
{
    for (const object_read *r = fetch->reads, *end = r + fetch->count; r < end;) {
        read_run run = next_run(r, end);
        s3_object o;
        TRY(fetch->describe(fetch->context, r->object, &o, error));
        run.object_size = o.size;
        run.text_at = f->text.size;
        buffer_printf(&f->text, "%.*s%c%.*s%c", SLICE_ARG(o.key), 0, SLICE_ARG(o.etag), 0);
        buffer_append(&f->runs, &run, sizeof run);
        r += run.count;
    }
    return f->runs.failed || f->text.failed ? fail_memory(error) : TW_OK;
}

static tw_status read_range(const fetcher *f, const read_run *run, char *to, tw_error *error)
{
    const char *key = f->text.data + run->text_at;
    tw_object_info object = {key, run->object_size, .etag = key + strlen(key) + 1};
    question q;
    TRY(begin(&q, f->access, slice_of(key), error));
    tw_range range = {run->reads->offset, run->size, to};
    TRY(end(&q, q.protocol->read(&q.call, &object, &range, &q.problem), error));
    f->access->place->counts->bytes += run->size;
    return TW_OK;
}

static tw_status read_one_run(void *context, unsigned worker, size_t item, tw_error *error)
{
    fetcher *f = context;
    const read_run *run = &BUFFER_ITEMS(f->runs, read_run)[item];
    const object_read *first = run->reads;
    char *scratch = run->is_in_place ? NULL : malloc(run->size);
    if (!run->is_in_place && !scratch) {
        return fail_memory(error);
    }
    tw_status status = read_range(f, run, scratch ? scratch : first->to, error);
    for (const object_read *r = first; scratch && status == TW_OK && r < first + run->count; r++) {
        memcpy(r->to, scratch + (r->offset - first->offset), r->size);
    }
    free(scratch);
    const object_read *none = NULL;
    if (status != TW_OK && atomic_compare_exchange_strong(&f->failed, &none, first)) {
        f->failure = *error;
    }
    return status;
}

static tw_status fetch_reads(const remote_access *a, s3_fetch *fetch, tw_error *error)
{
    fetcher f = {a};
    tw_status status = plan_runs(&f, fetch, error);
    if (status == TW_OK) {
        status = parallel_for(BUFFER_COUNT(f.runs, read_run), MAX(a->connections, 1), read_one_run,
                              &f, error);
    }
    buffer_free(&f.runs);
    buffer_free(&f.text);
    fetch->failed = f.failed;
    return f.failed ? error_copy(error, &f.failure) : status;
}

static const remote_kind supplied_kind = {
    .name = "supplied",
    .open = open_place,
    .close = close_place,
    .list = list_folder,
    .find = find,
    .fetch = fetch_reads,
};

/* ---- The source ---- */

static tw_status open_dataset(dataset *d, const dataset_request *request, tw_error *error)
{
    return remote_open(&supplied_kind, d, request, error);
}

static tw_status list(source_context *c, const char *address, source_listing *l, tw_error *error)
{
    return remote_list(&supplied_kind, "", c, address, l, error);
}

const source_ops supplied_source = {
    .calls_program = true,
    .prefix = "",
    .is_remote = true,
    .open = open_dataset,
    .list = list,
    .write = source_refuse_write,
    .remove = source_refuse_remove,
};
