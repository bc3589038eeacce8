#include "s3/client/fetch.h"

#include "s3/protocol/packed.h"

/* One connection is slow, so a large object comes over several. Tensorwell's are quick. */
#define RANGE_BYTES (4 * MIB)
#define LONG_RANGE_BYTES (8 * MIB)

/* Receiving this much that nobody wants beats a second request. */
#define GAP_BYTES (32 * KIB)

/* The server sends larger ranges with no copy, and these faster together. */
#define BATCHED_MAX_BYTES (512 * KIB)
#define BATCH_BYTES (8 * MIB)
#define BATCH_READS 4096

/* The reads of one request. */
typedef struct group {
    const object_read *reads;
    size_t count;
    bool batched;
} group;

typedef struct fetcher {
    s3_fetch *fetch;
    buffer groups;
    buffer again; /* the groups whose batches have failed, cut into GETs */
    bool refused; /* a batch was, as opposed to lost on the way */
} fetcher;

/* How many reads one range can cover, from the first on. */
static size_t run_length(const object_read *reads, const object_read *end, uint64_t gap_bytes,
                         uint64_t range_bytes)
{
    const object_read *r = reads + 1;
    for (; r < end && r->object == reads->object; r++) {
        uint64_t reached = r[-1].offset + r[-1].size;
        if (r->offset < reached || r->offset > reached + gap_bytes ||
            r->offset + r->size - reads->offset > range_bytes) {
            break;
        }
    }
    return (size_t)(r - reads);
}

static uint64_t run_bytes(const object_read *reads, size_t count)
{
    return reads[count - 1].offset + reads[count - 1].size - reads->offset;
}

static void add_groups(buffer *groups, const object_read *reads, const object_read *end,
                       bool batches, uint64_t range_bytes)
{
    while (reads < end) {
        group g = {reads, 0, true};
        for (uint64_t bytes = 0; batches && reads < end && bytes < BATCH_BYTES;) {
            size_t count = run_length(reads, end, 0, RANGE_BYTES);
            if (run_bytes(reads, count) > BATCHED_MAX_BYTES || g.count >= BATCH_READS) {
                break;
            }
            bytes += run_bytes(reads, count);
            g.count += count;
            reads += count;
        }
        if (g.count == 0) {
            g = (group){reads, run_length(reads, end, GAP_BYTES, range_bytes), false};
            reads += g.count;
        }
        buffer_append(groups, &g, sizeof g);
    }
}

static tw_status prepare(void *context, s3_call *c, tw_error *error)
{
    const fetcher *f = context;
    const group *g = &BUFFER_ITEMS(f->groups, group)[c->number];
    c->reads = g->reads;
    c->read_count = g->count;
    s3_object o;
    if (!g->batched) {
        TRY(f->fetch->describe(f->fetch->context, g->reads->object, &o, error));
        c->kind = CALL_READ;
        buffer_set(&c->key, o.key);
        buffer_set(&c->etag, o.etag);
        c->object_size = o.size;
        return TW_OK;
    }
    for (const object_read *r = g->reads, *end = r + g->count; r < end;) {
        size_t count = run_length(r, end, 0, RANGE_BYTES);
        TRY(f->fetch->describe(f->fetch->context, r->object, &o, error));
        packed_put(&c->body, &(packed_item){o.key, o.etag, r->offset, run_bytes(r, count)});
        r += count;
    }
    call_as_batch(c);
    return TW_OK;
}

/* A batch does not say which of its objects is at fault, and GETs do. */
static tw_status finish(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    fetcher *f = context;
    if (outcome != TW_OK && c->kind == CALL_BATCH) {
        f->refused |= c->fault.status != TW_OK || c->status == 501 ||
                      (c->status >= 300 && c->status < 500 && c->status != 429);
        add_groups(&f->again, c->reads, c->reads + c->read_count, false, RANGE_BYTES);
        return TW_OK;
    }
    f->fetch->failed = outcome == TW_OK ? NULL : c->reads;
    return outcome;
}

tw_status s3_fetch_all(s3_session *s, s3_fetch *fetch, tw_error *error)
{
    s3_client *client = session_client(s);
    fetcher f = {fetch};
    bool batches = client->is_tensorwell && !client->refuses_batches;
    add_groups(&f.groups, fetch->reads, fetch->reads + fetch->count, batches,
               batches || fetch->long_ranges ? LONG_RANGE_BYTES : RANGE_BYTES);
    tw_status status = TW_OK;
    while (status == TW_OK && (f.groups.size > 0 || f.groups.failed)) {
        s3_work work = {BUFFER_COUNT(f.groups, group), prepare, finish, &f};
        status = f.groups.failed ? fail_memory(error) : session_run(s, &work, error);
        buffer_free(&f.groups);
        f.groups = f.again;
        f.again = (buffer){0};
    }
    buffer_free(&f.groups);
    /* Every object was there, so it is batches that an older server or a gateway refuses. */
    if (status == TW_OK && f.refused) {
        client->refuses_batches = true;
    }
    return status;
}
