#include "store/catalog/postgres_state.h"

#define FETCHED_AT_ONCE 16384
#define GUESS_MIN_ROWS 1024
#define GUESS_SAMPLE_ROWS 128
#define SCANNED_AT_ONCE 8192

static slice with_data(slice bytes)
{
    return bytes.data ? bytes : slice_of("");
}

tw_status postgres_ask(postgres *p, const char *sql, const slice *parameters, size_t count,
                       tw_error *error)
{
    if (p->failure.status == TW_OK) {
        p->failure.status = pq_run(&p->link, sql, parameters, count, &p->failure);
    }
    return p->failure.status == TW_OK ? TW_OK : error_copy(error, &p->failure);
}

tw_status postgres_ask_script(postgres *p, const char *script, tw_error *error)
{
    if (p->failure.status == TW_OK) {
        p->failure.status = pq_run_script(&p->link, script, &p->failure);
    }
    return p->failure.status == TW_OK ? TW_OK : error_copy(error, &p->failure);
}

static tw_status check_memory(postgres *p, tw_error *error)
{
    if (p->rows.failed || p->expected.failed || p->ranges.failed) {
        p->failure.status = fail_memory(&p->failure);
        return fail_memory(error);
    }
    return TW_OK;
}

static tw_status row_of(postgres *p, int64_t bucket, slice key, work_row **row, tw_error *error)
{
    *row = workset_row(&p->rows, bucket, key);
    if (!*row) {
        p->failure.status = fail_memory(&p->failure);
        return fail_memory(error);
    }
    if (p->is_creating && !(*row)->seen.data) {
        (*row)->seen = slice_of("");
        (*row)->relied_on = true;
    }
    return TW_OK;
}

void postgres_forget_rows(postgres *p)
{
    workset_clear(&p->rows);
    buffer_free(&p->expected);
    buffer_free(&p->ranges);
    buffer_free(&p->totals);
    buffer_free(&p->touched);
}

/* ---- Single rows ---- */

static tw_status fetch_some(postgres *p, work_row **wanted, size_t count, tw_error *error)
{
    buffer buckets = {0};
    buffer keys = {0};
    for (size_t i = 0; i < count; i++) {
        pq_add_number(&buckets, wanted[i]->bucket);
        pq_add_bytes(&keys, wanted[i]->key);
    }
    slice parameters[] = {pq_number_array(&buckets), pq_bytes_array(&keys)};
    p->rows.failed |= buckets.failed || keys.failed;
    tw_status status = check_memory(p, error);
    if (status == TW_OK) {
        status = postgres_ask(p, "SELECT * FROM tensorwell.find_all($1, $2)", parameters,
                              COUNT_OF(parameters), error);
    }
    buffer_free(&buckets);
    buffer_free(&keys);
    TRY(status);
    for (int i = 0; i < pq_row_count(&p->link); i++) {
        uint64_t place = (uint64_t)pq_number(&p->link, i, 0) - 1;
        if (place < count && !wanted[place]->seen.data) {
            wanted[place]->seen = workset_keep(&p->rows, pq_bytes(&p->link, i, 1));
        }
    }
    for (size_t i = 0; i < count; i++) {
        wanted[i]->seen = with_data(wanted[i]->seen);
    }
    return check_memory(p, error);
}

/* The keys of a bulk job are mostly all new. If a sample of them is, the rest are not looked up. */
static tw_status guess_all_absent(postgres *p, tw_error *error)
{
    work_row **all = BUFFER_ITEMS(p->expected, work_row *);
    size_t count = BUFFER_COUNT(p->expected, work_row *);
    work_row *sample[GUESS_SAMPLE_ROWS];
    for (size_t i = 0; i < GUESS_SAMPLE_ROWS; i++) {
        sample[i] = all[i * (count - 1) / (GUESS_SAMPLE_ROWS - 1)];
    }
    TRY(fetch_some(p, sample, GUESS_SAMPLE_ROWS, error));
    for (size_t i = 0; i < GUESS_SAMPLE_ROWS; i++) {
        if (sample[i]->seen.size > 0) {
            return TW_OK;
        }
    }
    for (size_t i = 0; i < count; i++) {
        all[i]->seen = with_data(all[i]->seen);
        all[i]->relied_on = true;
    }
    buffer_clear(&p->expected);
    return TW_OK;
}

static tw_status fetch_expected(postgres *p, tw_error *error)
{
    size_t count = BUFFER_COUNT(p->expected, work_row *);
    if (count >= GUESS_MIN_ROWS && !p->is_rerun) {
        TRY(guess_all_absent(p, error));
        count = BUFFER_COUNT(p->expected, work_row *);
    }
    for (size_t done = 0; done < count; done += FETCHED_AT_ONCE) {
        TRY(fetch_some(p, BUFFER_ITEMS(p->expected, work_row *) + done,
                       MIN(count - done, FETCHED_AT_ONCE), error));
    }
    buffer_clear(&p->expected);
    return TW_OK;
}

tw_status postgres_expect(postgres *p, int64_t bucket, slice key, tw_error *error)
{
    work_row *row = NULL;
    TRY(row_of(p, bucket, key, &row, error));
    if (!work_row_record(row).data) {
        buffer_append(&p->expected, (const void *)&row, sizeof(work_row *));
    }
    return check_memory(p, error);
}

tw_status postgres_guess_absent(postgres *p, int64_t bucket, slice key, tw_error *error)
{
    work_row *row = NULL;
    TRY(row_of(p, bucket, key, &row, error));
    if (!p->is_rerun) {
        row->seen = with_data(row->seen);
    }
    return TW_OK;
}

tw_status postgres_get(postgres *p, int64_t bucket, slice key, bool rely, slice *record,
                       tw_error *error)
{
    if (!p->writes) {
        slice parameters[] = {PQ_NUMBER(bucket), with_data(key)};
        TRY(postgres_ask(p, "SELECT tensorwell.find($1, $2)", parameters, COUNT_OF(parameters),
                         error));
        *record = pq_bytes(&p->link, 0, 0);
        return TW_OK;
    }
    work_row *row = NULL;
    TRY(row_of(p, bucket, key, &row, error));
    if (!work_row_record(row).data) {
        TRY(postgres_expect(p, bucket, key, error));
        TRY(fetch_expected(p, error));
    }
    row->relied_on |= rely && !row->written.data;
    *record = work_row_record(row);
    return TW_OK;
}

tw_status postgres_set(postgres *p, int64_t bucket, slice key, slice record, tw_error *error)
{
    work_row *row = NULL;
    TRY(row_of(p, bucket, key, &row, error));
    row->written = workset_keep(&p->rows, record);
    return check_memory(p, error);
}

/* ---- Scans ---- */

typedef struct scan {
    int64_t bucket;
    slice first;
    slice end;
    int64_t left;
    pair_fn *visit;
    void *context;
} scan;

static tw_status visit_fetched(const postgres *p, scan *s, tw_error *error)
{
    for (int i = 0; i < pq_row_count(&p->link); i++, s->left--) {
        TRY(s->visit(s->context, pq_bytes(&p->link, i, 0), pq_bytes(&p->link, i, 1), error));
    }
    return TW_OK;
}

/* The commit checks each row that was fetched, and that the range has no more rows than those. */
static tw_status note_fetched(postgres *p, const scan *s, slice end, tw_error *error)
{
    workset *w = &p->rows;
    seen_range range = {s->bucket, workset_keep(w, s->first), workset_keep(w, end),
                        workset_keep(w, s->end), pq_row_count(&p->link)};
    buffer_append(&p->ranges, &range, sizeof range);
    for (int i = 0; i < range.count; i++) {
        work_row *row = NULL;
        TRY(row_of(p, s->bucket, pq_bytes(&p->link, i, 0), &row, error));
        if (!row->relied_on) {
            row->seen = workset_keep(w, pq_bytes(&p->link, i, 1));
            row->relied_on = true;
        }
    }
    return check_memory(p, error);
}

static tw_status visit_workset(postgres *p, scan *s, slice end, tw_error *error)
{
    for (work_row *row = workset_seek(&p->rows, s->bucket, s->first);
         row && row->bucket == s->bucket && slice_compare(row->key, end) < 0 && s->left > 0;
         row = row->next[0]) {
        if ((row->relied_on || row->written.data) && work_row_record(row).size > 0) {
            TRY(s->visit(s->context, row->key, work_row_record(row), error));
            s->left--;
        }
    }
    return TW_OK;
}

static tw_status scan_pages(postgres *p, scan *s, bool merges, buffer bounds[2], tw_error *error)
{
    for (size_t page = 0; s->left > 0; page++) {
        int64_t most = MIN(s->left, SCANNED_AT_ONCE);
        slice parameters[] = {PQ_NUMBER(s->bucket), s->first, s->end, PQ_NUMBER(most)};
        TRY(postgres_ask(p, "SELECT * FROM tensorwell.scan($1, $2, $3, $4)", parameters,
                         COUNT_OF(parameters), error));
        int count = pq_row_count(&p->link);
        slice end = s->end;
        if (count == most) {
            buffer *next = &bounds[page % 2];
            buffer_set(next, pq_bytes(&p->link, count - 1, 0));
            buffer_add_byte(next, '\0');
            if (next->failed) {
                return fail_memory(error);
            }
            end = buffer_slice(next);
        }
        if (merges) {
            TRY(note_fetched(p, s, end, error));
        }
        TRY(merges ? visit_workset(p, s, end, error) : visit_fetched(p, s, error));
        s->first = end;
        s->left = count == most ? s->left : 0;
    }
    return TW_OK;
}

tw_status postgres_scan(postgres *p, int64_t bucket, slice first, slice end, int64_t limit,
                        bool rely, pair_fn *visit, void *context, tw_error *error)
{
    scan s = {bucket, with_data(first), with_data(end), limit, visit, context};
    buffer bounds[2] = {0};
    tw_status status = scan_pages(p, &s, rely && p->writes, bounds, error);
    buffer_free(&bounds[0]);
    buffer_free(&bounds[1]);
    return status;
}
