#include "server/admin/console.h"

#include "base/clock.h"
#include "base/io.h"
#include "server/http/reply.h"
#include "store/catalog/ledger.h"
#include "store/catalog/lifetimes.h"

#include <stdio.h>

/* cmake/console.cmake makes these from the files in console/. */
extern const char console_style[], console_script[];

bool console_admit(request *r)
{
    static const char headers[] = "Access-Control-Allow-Origin\0*\0"
                                  "Access-Control-Expose-Headers\0*";
    bool is_console = r->operation && r->operation->need != NEED_NOTHING &&
                      request_parameter(r, CONSOLE_PARAMETER).data &&
                      request_parameter(r, "X-Amz-Signature").data;
    if (is_console) {
        buffer_append(&r->cors_headers, headers, sizeof headers);
    }
    return is_console;
}

static void allow_hash(buffer *policy, const char *directive, const char *text)
{
    checksum sum = {0};
    policy->failed |= !checksum_of(CHECKSUM_SHA256, slice_of(text), &sum);
    buffer_printf(policy, "; %s 'sha256-", directive);
    base64_encode(policy, checksum_bytes(&sum));
    buffer_add_byte(policy, '\'');
}

s3_code get_console(request *r)
{
    buffer *policy = reply_header_begin(r, slice_of("Content-Security-Policy"));
    buffer_add_text(policy,
                    "sandbox allow-scripts allow-forms allow-downloads; default-src 'none'; "
                    "connect-src 'self'; img-src 'self' data:; media-src 'self'; "
                    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'");
    allow_hash(policy, "style-src", console_style);
    allow_hash(policy, "script-src", console_script);
    reply_header_end(r);
    reply_header_word(r, "Content-Type", "text/html; charset=utf-8");
    reply_header_word(r, "Cache-Control", "no-store");
    reply_header_word(r, "Referrer-Policy", "no-referrer");
    buffer_printf(&r->reply.body,
                  "<!doctype html>\n<html lang=\"en\" data-now=\"%lld\"><title>Tensorwell</title>\n"
                  "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                  "<link rel=\"icon\" href=\"data:,\">\n<style>%s</style>\n"
                  "<body><noscript>The console needs JavaScript.</noscript>\n<script>%s</script>\n",
                  (long long)(clock_ns(CLOCK_REALTIME) / NS_PER_S), console_style, console_script);
    return S3_OK;
}

/* It frees the value. */
static s3_code reply_json(request *r, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    json_decref(value);
    if (!text) {
        return S3_SlowDown;
    }
    reply_header_word(r, "Content-Type", "application/json");
    buffer_add_text(&r->reply.body, text);
    free(text);
    return S3_OK;
}

/* ---- What a key may read ---- */

static bool may_read_whole(const access_key *key, slice bucket)
{
    return key_allows(key, RIGHT_READ, (url){bucket, SLICE("")}, true);
}

/* The folders and objects of a bucket or a snapshot. The whole of it is "". */
static json_t *readable_places(const access_key *key, slice bucket)
{
    if (may_read_whole(key, bucket)) {
        return json_pack("[s]", "");
    }
    json_t *places = json_array();
    for (size_t i = 0; i < BUFFER_COUNT(key->grants, grant); i++) {
        const grant *g = &BUFFER_ITEMS(key->grants, grant)[i];
        if (g->right == RIGHT_READ &&
            (slice_equal(g->place.bucket, bucket) ||
             slice_equal(g->place.bucket, bucket_without_snapshot(bucket)))) {
            json_array_append_new(places, json_stringn(g->place.key.data, g->place.key.size));
        }
    }
    return places;
}

static void set_number(json_t *row, const char *name, uint64_t number)
{
    json_object_set_new(row, name, json_integer((json_int_t)number));
}

static void add_snapshot(const request *r, const snapshot_info *s, json_t *snapshots)
{
    char whole[URL_BUCKET_MAX_BYTES + 1];
    snprintf(whole, sizeof whole, "%s@%s", s->bucket, s->name);
    json_t *places = readable_places(r->key, slice_of(whole));
    json_t *row = json_pack("{ss sI so}", "name", s->name, "created",
                            (json_int_t)s->facts.created_ns / NS_PER_S, "places", places);
    if (may_read_whole(r->key, slice_of(whole))) {
        set_number(row, "objects", s->facts.objects);
        set_number(row, "bytes", s->facts.bytes);
    }
    if (row && json_array_size(places) > 0) {
        json_array_append(snapshots, row);
    }
    json_decref(row);
}

static s3_code add_usage(request *r, catalog *c, const bucket_info *bucket, json_t *row)
{
    bucket_totals usage;
    bucket_rules rules;
    STORE(ledger_read_totals(c, slice_of(bucket->name), bucket, &usage, &r->error));
    STORE(ledger_read_rules(c, bucket, &rules, &r->error));
    set_number(row, "objects", usage.objects);
    set_number(row, "bytes", usage.bytes);
    set_number(row, "versions", usage.versions);
    set_number(row, "version_bytes", usage.version_bytes);
    set_number(row, "quota", rules.quota);
    return S3_OK;
}

static s3_code add_bucket(request *r, catalog *c, const bucket_info *bucket, json_t *buckets)
{
    slice name = slice_of(bucket->name);
    buffer_clear(&r->metadata);
    STORE(snapshots_list(c, bucket, &r->metadata, &r->error));
    json_t *row = json_pack("{ss so s[]}", "name", bucket->name, "places",
                            readable_places(r->key, name), "snapshots");
    if (!row) {
        return S3_SlowDown;
    }
    json_t *snapshots = json_object_get(row, "snapshots");
    for (size_t i = 0; i < BUFFER_COUNT(r->metadata, snapshot_info); i++) {
        add_snapshot(r, &BUFFER_ITEMS(r->metadata, snapshot_info)[i], snapshots);
    }
    s3_code code = may_read_whole(r->key, name) ? add_usage(r, c, bucket, row) : S3_OK;
    if (json_array_size(json_object_get(row, "places")) + json_array_size(snapshots) > 0) {
        json_array_append(buckets, row);
    }
    json_decref(row);
    return code;
}

s3_code get_console_overview(request *r)
{
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    buffer_clear(&r->items);
    STORE(catalog_buckets(c, &r->items, &r->error));
    json_t *buckets = json_array();
    s3_code code = S3_OK;
    for (size_t i = 0; code == S3_OK && i < BUFFER_COUNT(r->items, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(r->items, bucket_info)[i];
        if (bucket_name_is_valid(slice_of(bucket->name))) {
            code = add_bucket(r, c, bucket, buckets);
        }
    }
    if (code != S3_OK) {
        json_decref(buckets);
        return code;
    }
    uint64_t free_bytes = 0;
    uint64_t total_bytes = 0;
    io_space(r->service->store->folder_fd, &free_bytes, &total_bytes);
    return reply_json(r, json_pack("{so ss? s{sI sI}}", "buckets", buckets, "expires",
                                   r->key->expires, "disk", "free", (json_int_t)free_bytes, "total",
                                   (json_int_t)total_bytes));
}

/* ---- Throughput ---- */

/* /_metrics tells anybody as much. The console's own requests do not count. */
s3_code get_console_activity(request *r)
{
    const service *s = r->service;
    uint64_t requests = 0;
    uint64_t sent = 0;
    uint64_t received = 0;
    for (const loop_counters *m = s->counters; m < s->counters + s->options.threads; m++) {
        sent += m->sent_bytes;
        received += m->received_bytes;
        for (size_t i = 0; i < s->operation_count; i++) {
            for (size_t k = 0; k < COUNT_OF(m->operations[i].by_class); k++) {
                requests +=
                    s->operations[i].level == AT_OWN_ROUTE ? 0 : m->operations[i].by_class[k];
            }
        }
    }
    return reply_json(r, json_pack("{sf sI sI sI sI}", "seconds", (double)monotonic_ns() / NS_PER_S,
                                   "requests", (json_int_t)requests, "sent", (json_int_t)sent,
                                   "received", (json_int_t)received, "connections",
                                   (json_int_t)service_connections(s)));
}
