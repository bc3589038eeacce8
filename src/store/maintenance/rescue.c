#include "store/maintenance/rescue.h"

#include "store/catalog/lifetimes.h"
#include "store/catalog/system.h"

#include <stdio.h>

#define PAGE_ROWS 256
#define INCOMPLETE ".incomplete"

typedef struct rescue {
    catalog *from;
    catalog *to;
    task *task;
    bucket_info old;
    bucket_info bucket;
    bool is_whole;
    uint64_t counts[AREA_COUNT];
    catalog_rows page;
} rescue;

static tw_status copy_page(rescue *job, area which, tw_error *error)
{
    for (cursor from = {buffer_slice(&job->page.data), false}; from.rest.size > 0;) {
        object o;
        if (rows_next(&from, &o, NULL) != TW_OK) {
            job->is_whole = false;
            continue;
        }
        job->counts[which]++;
        TRY(ledger_note_shared(job->to, o.extents, error));
        TRY(catalog_put(job->to, area_id(job->bucket.id, which), o.key, o.record, error));
    }
    return task_check(job->task, error);
}

static tw_status copy_area(rescue *job, area which, tw_error *error)
{
    char first[ROW_KEY_MAX_BYTES + 1];
    key_range range = key_range_of(slice_of(""), false, PAGE_ROWS, &(char){0});
    for (;;) {
        bool read =
            tables_scan(job->from, area_id(job->old.id, which), range, &job->page, NULL) == TW_OK;
        TRY(copy_page(job, which, error));
        if (read && job->page.count < PAGE_ROWS) {
            return TW_OK;
        }
        /* Keys that are out of order would lead round in a circle. */
        if (!read || slice_compare(rows_last_key(&job->page), range.first) < 0) {
            job->is_whole = false;
            return TW_OK;
        }
        range.first = key_range_of(rows_last_key(&job->page), true, 0, first).end;
    }
}

static tw_status copy_setting(rescue *job, const object *row, tw_error *error)
{
    char text[SYSTEM_KEY_BYTES];
    slice snapshots = snapshot_key(text, &job->bucket, slice_of(""));
    if (job->is_whole || !slice_starts_with(row->key, snapshots)) {
        return system_put(job->to, row->key, &row->facts, error);
    }
    char name[SNAPSHOT_MAX_BYTES + 1];
    slice own = slice_from(row->key, snapshots.size);
    own.size = MIN(own.size, SNAPSHOT_MAX_BYTES - strlen(INCOMPLETE));
    snprintf(name, sizeof name, "%.*s" INCOMPLETE, SLICE_ARG(own));
    return system_put(job->to, snapshot_key(text, &job->bucket, slice_of(name)), &row->facts,
                      error);
}

static tw_status copy_settings(rescue *job, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    system_scan(job->from, settings_key(key, &job->old), (slice){0}, INT64_MAX, &job->page, NULL);
    for (cursor from = {buffer_slice(&job->page.data), false}; from.rest.size > 0;) {
        object row;
        if (rows_next(&from, &row, NULL) == TW_OK) {
            TRY(copy_setting(job, &row, error));
        }
    }
    return system_delete(job->to, setting_key(key, &job->bucket, TOTALS_SETTING), error);
}

static tw_status rescue_bucket(rescue *job, bucket_rules rules, tw_error *error)
{
    slice name = slice_of(job->old.name);
    TRY(catalog_add_bucket(job->to, name, job->old.created_ns, error));
    TRY(catalog_bucket(job->to, name, &job->bucket, error));
    job->is_whole = true;
    for (area a = AREA_CURRENT; a <= AREA_VERSIONS; a++) {
        job->counts[a] = 0;
        TRY(copy_area(job, a, error));
    }
    bucket_totals totals;
    job->is_whole = job->is_whole &&
                    ledger_read_totals(job->from, name, &job->old, &totals, NULL) == TW_OK &&
                    totals.objects == job->counts[AREA_CURRENT] &&
                    totals.versions == job->counts[AREA_VERSIONS];
    TRY(copy_settings(job, error));
    if (!job->is_whole) {
        tw_error problem;
        error_set(&problem, TW_CORRUPT,
                  "tw://%s: some rows were lost, so its older versions may be fewer, and its "
                  "snapshots now have names that end in " INCOMPLETE,
                  job->old.name);
        task_problem(job->task, &problem);
    }
    /* The new catalog knows of no backup. */
    ledger *l = NULL;
    TRY(ledger_open(job->to, &job->bucket, &l, error));
    l->rules = rules;
    l->rules.generation = 0;
    return ledger_save_rules(job->to, error);
}

tw_status rescue_history(catalog *from, catalog *to, task *t, buffer *rescued, tw_error *error)
{
    rescue job = {from, to, t};
    buffer buckets = {0};
    tw_status status = TW_OK;
    catalog_buckets(from, &buckets, NULL);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        bucket_rules rules;
        job.old = BUFFER_ITEMS(buckets, bucket_info)[i];
        if (bucket_name_is_valid(slice_of(job.old.name)) && job.old.id == area_id(job.old.id, 0) &&
            ledger_read_rules(from, &job.old, &rules, NULL) == TW_OK &&
            (rules.held > 0 || rules.versioning != VERSIONING_NEVER)) {
            status = rescue_bucket(&job, rules, error);
            buffer_append(rescued, &(rescued_bucket){job.bucket.id, job.is_whole},
                          sizeof(rescued_bucket));
        }
    }
    buffer_free(&buckets);
    buffer_free(&job.page.data);
    return status == TW_OK && rescued->failed ? fail_memory(error) : status;
}
