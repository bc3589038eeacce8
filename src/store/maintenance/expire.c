/* Each rule has three *passes*: over the objects with its prefix, over their versions, and over the
 * bucket's uploads. A pass reads a page of rows and judges them in a transaction that only reads.
 * If any is due, it judges them again in one that writes, and deletes them there. So a row or a
 * rule that has changed meanwhile is judged as it is now. */
#include "store/maintenance/expire.h"

#include "store/catalog/system.h"
#include "store/catalog/versions.h"
#include "store/catalog/walk.h"
#include "store/format/lifecycle.h"
#include "store/format/metadata.h"
#include "store/read/list.h"
#include "store/write/changes.h"

typedef struct expiry expiry;

/* Judges one row of a page, and deletes what is due if there is a transaction. */
typedef tw_status judge_fn(expiry *job, const object *row, tw_error *error);

struct expiry {
    tw_store *store;
    int64_t now_s;
    task *task;
    expire_result *total;

    bucket_info bucket;
    found_row rules;
    lifecycle_rule rule;
    judge_fn *judge;
    const page *page;

    /* Of one look at the page. */
    catalog *catalog;
    transaction *transaction; /* or NULL */
    expire_result due;
    found_row row;
};

static bool is_past(const expiry *job, int64_t since_ns, lifecycle_number days)
{
    return rule_has(&job->rule, days) &&
           job->now_s >= lifecycle_due_s(since_ns, job->rule.numbers[days]);
}

static bool has_expired(const expiry *job, const object *o)
{
    const lifecycle_rule *rule = &job->rule;
    bool dated = rule_has(rule, RULE_DATE_S) && (uint64_t)job->now_s >= rule->numbers[RULE_DATE_S];
    return (dated || is_past(job, o->facts.modified_ns, RULE_DAYS)) && rule_selects(rule, o);
}

static url name_of(const expiry *job, const object *o)
{
    return (url){slice_of(job->bucket.name), key_without_suffix(o->key)};
}

static tw_status judge_object(expiry *job, const object *row, tw_error *error)
{
    if (!has_expired(job, row)) {
        return TW_OK;
    }
    TRY(tables_find(job->catalog, job->bucket.id, row->key, &job->row, error));
    if (!job->row.found || !has_expired(job, &job->row.object)) {
        return TW_OK;
    }
    job->due.removed++;
    job->due.bytes += job->row.object.size;
    return job->transaction ? transaction_delete(job->transaction, name_of(job, row), error)
                            : TW_OK;
}

/* ---- Versions ---- */

/* What is known of a key, while its versions go by from the newest to the oldest. */
typedef struct key_history {
    expiry *job;
    bool has_newer;
    int64_t newer_ns; /* when the next newer version was made, and so this one became noncurrent */
    uint64_t noncurrent;
    uint64_t kept;
    object marker; /* the newest version, if that is a delete marker: its facts */
} key_history;

static tw_status remove_version(expiry *job, url name, const object *version, tw_error *error)
{
    job->due.removed++;
    job->due.bytes += version->size;
    return job->transaction ? transaction_delete_version(job->transaction, name, version, error)
                            : TW_OK;
}

static tw_status judge_version(void *context, const object *version, tw_error *error)
{
    key_history *h = context;
    expiry *job = h->job;
    bool is_latest = !h->has_newer;
    bool due = !is_latest && h->noncurrent++ >= job->rule.numbers[RULE_NEWER_VERSIONS] &&
               is_past(job, h->newer_ns, RULE_NONCURRENT_DAYS) && rule_selects(&job->rule, version);
    h->has_newer = true;
    h->newer_ns = (int64_t)version->facts.life.version;
    if (is_latest) {
        h->marker.facts = (object_facts){version->facts.modified_ns, .life = version->facts.life};
        return TW_OK;
    }
    h->kept += !due;
    return due ? remove_version(job, name_of(job, version), version, error) : TW_OK;
}

static tw_status judge_versions(expiry *job, const object *row, tw_error *error)
{
    url name = name_of(job, row);
    if (row > job->page->objects && slice_equal(key_without_suffix(row[-1].key), name.key)) {
        return TW_OK;
    }
    TRY(tables_find(job->catalog, job->bucket.id, name.key, &job->row, error));
    key_history h = {job, job->row.found, (int64_t)job->row.object.facts.life.version};
    TRY(walk_visit(job->catalog, area_id(job->bucket.id, AREA_VERSIONS), name.key, true,
                   judge_version, &h, error));
    /* A delete marker has expired when it hides nothing any more. */
    bool hides_nothing = (h.marker.facts.life.flags & LIFE_MARKER) && h.kept == 0;
    if (hides_nothing && (job->rule.numbers[RULE_EXPIRED_MARKERS] || has_expired(job, &h.marker))) {
        return remove_version(job, name, &h.marker, error);
    }
    return TW_OK;
}

static tw_status judge_upload(expiry *job, const object *row, tw_error *error)
{
    if (!slice_starts_with(metadata_value(row->facts.metadata, ENTRY_KEY), job->rule.prefix) ||
        !is_past(job, row->facts.modified_ns, RULE_UPLOAD_DAYS)) {
        return TW_OK;
    }
    job->due.removed++;
    return job->transaction
               ? transaction_delete_upload(job->transaction, row->key, &job->due.bytes, error)
               : TW_OK;
}

/* ---- Passes ---- */

static tw_status find_rules(catalog *c, const bucket_info *bucket, found_row *rules,
                            tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    return system_find(c, setting_key(key, bucket, LIFECYCLE_SETTING), rules, error);
}

/* The rules' key has the bucket's time of creation, so it is also the same bucket. */
static tw_status judge_page(expiry *job, catalog *c, transaction *t, tw_error *error)
{
    job->catalog = c;
    job->transaction = t;
    job->due = (expire_result){0};
    TRY(find_rules(c, &job->bucket, &job->row, error));
    if (!job->row.found || !slice_equal(job->row.object.record, job->rules.object.record)) {
        return TW_OK;
    }
    for (size_t i = 0; i < job->page->count; i++) {
        TRY(job->judge(job, &job->page->objects[i], error));
    }
    return TW_OK;
}

static tw_status delete_due(void *context, transaction *t, tw_error *error)
{
    return judge_page(context, t->catalog, t, error);
}

static tw_status expire_page(void *context, page *p, tw_error *error)
{
    expiry *job = context;
    catalog *c = NULL;
    job->page = p;
    TRY(store_begin(job->store, false, &c, error));
    TRY(store_end(job->store, c, judge_page(job, c, NULL, error), error));
    if (job->due.removed > 0) {
        TRY(transaction_run(job->store, delete_due, job, error));
        job->total->removed += job->due.removed;
        job->total->bytes += job->due.bytes;
    }
    return task_check(job->task, error);
}

static tw_status run_pass(expiry *job, url rows_of, judge_fn *judge, tw_error *error)
{
    job->judge = judge;
    return list_pages_if_any(job->store, rows_of, expire_page, job, error);
}

static tw_status apply_rule(expiry *job, tw_error *error)
{
    const lifecycle_rule *rule = &job->rule;
    char name[AREA_NAME_BYTES];
    char uploads[SYSTEM_KEY_BYTES];
    bool expires = rule_has(rule, RULE_DAYS) || rule_has(rule, RULE_DATE_S);
    if (expires) {
        TRY(run_pass(job, (url){slice_of(job->bucket.name), rule->prefix}, judge_object, error));
    }
    if (expires || rule_has(rule, RULE_NONCURRENT_DAYS) || rule->numbers[RULE_EXPIRED_MARKERS]) {
        url versions = {area_name(name, &job->bucket, AREA_VERSIONS), rule->prefix};
        TRY(run_pass(job, versions, judge_versions, error));
    }
    if (!rule_has(rule, RULE_UPLOAD_DAYS)) {
        return TW_OK;
    }
    url all = system_row(upload_key(uploads, &job->bucket, slice_of("")));
    return run_pass(job, all, judge_upload, error);
}

/* A backup loses objects only with its source, until something else is written to the bucket. */
static tw_status find_rules_to_apply(expiry *job, catalog *c, tw_error *error)
{
    bucket_rules rules;
    bool changed = false;
    TRY(find_rules(c, &job->bucket, &job->rules, error));
    if (job->rules.found) {
        TRY(ledger_read_rules(c, &job->bucket, &rules, error));
        TRY(walk_has_rows(c, area_id(job->bucket.id, AREA_CHANGED), &changed, error));
        job->rules.found = changed || !bucket_is_backup(&rules);
    }
    return TW_OK;
}

static tw_status apply_to_bucket(expiry *job, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(job->store, false, &c, error));
    TRY(store_end(job->store, c, find_rules_to_apply(job, c, error), error));
    slice rules = job->rules.found ? job->rules.object.facts.metadata : slice_of("");
    for (size_t at = 0; lifecycle_next(rules, &at, &job->rule);) {
        if (job->rule.numbers[RULE_ENABLED] && job->rule.prefix.size <= KEY_MAX_BYTES) {
            TRY(apply_rule(job, error));
        }
    }
    return TW_OK;
}

tw_status store_apply_lifecycle(tw_store *store, int64_t now_s, task *t, expire_result *result,
                                tw_error *error)
{
    expiry job = {store, now_s, t, result};
    buffer buckets = {0};
    TRY(store_sync(store, error));
    tw_status status = store_buckets(store, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        job.bucket = BUFFER_ITEMS(buckets, bucket_info)[i];
        status = apply_to_bucket(&job, error);
    }
    buffer_free(&buckets);
    buffer_free(&job.rules.data);
    buffer_free(&job.row.data);
    return status;
}
