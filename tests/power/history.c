/* Each step reads the store's state, works out by S3's rules what it should become, gives that to
 * the model, and then asks the store for the change. */
#include "history.h"

#include "disk.h"
#include "store/catalog/backups.h"
#include "store/catalog/versions.h"
#include "store/catalog/walk.h"
#include "store/format/lifecycle.h"
#include "store/maintenance/backup.h"
#include "store/maintenance/compact.h"
#include "store/maintenance/drive_add.h"
#include "store/maintenance/drive_list.h"
#include "store/maintenance/expire.h"
#include "store/maintenance/history.h"
#include "store/maintenance/rebalance.h"
#include "store/write/changes.h"
#include "store/write/copy.h"
#include "store/write/settings.h"
#include "workload.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define STEPS 30
#define NAMES 3
#define BACKUP_FOLDER "/backup"

enum {
    OF_STORE,
    OF_BACKUP
};

typedef struct version {
    bool is_marker;
    slice bytes; /* in the state's `all` */
    object_facts facts;
} version;

typedef struct state {
    version versions[NAMES][STEPS + 1]; /* newest first */
    size_t counts[NAMES];
    bool has_snapshot;
    version shown[NAMES]; /* a marker if the snapshot lacks the key */
    buffer all;
} state;

static const slice bucket_name = SLICE("data");
static const slice snapshot_name = SLICE("s");
static const char *const keys[NAMES] = {"0", "1", "2"};

static tw_store *live;
static uint64_t chance;
static tw_error why;

/* ---- States ---- */

typedef struct reading {
    tw_store *store;
    state *state;
    size_t key;
} reading;

static tw_status read_version(const reading *r, const object *o, version *v, tw_error *error)
{
    buffer *all = &r->state->all;
    *v = (version){o->facts.life.flags & LIFE_MARKER, {all->data + all->size, o->size}, o->facts};
    return read_extents(r->store, o->extents, all, error);
}

static tw_status add_version(void *context, const object *o, tw_error *error)
{
    const reading *r = context;
    return read_version(r, o, &r->state->versions[r->key][r->state->counts[r->key]++], error);
}

static tw_status read_keys(reading r, catalog *c, tw_error *error)
{
    bucket_info bucket;
    bucket_info snapshot;
    bucket_totals totals;
    TRY(catalog_look_for_bucket(c, bucket_name, &bucket, error));
    TRY(catalog_look_for_bucket(c, slice_of("data@s"), &snapshot, error));
    TRY(ledger_read_totals(c, bucket_name, &bucket, &totals, error));
    r.state->has_snapshot = snapshot.id != 0;
    uint64_t rows_left = totals.objects + totals.versions;
    for (r.key = 0; r.key < NAMES; r.key++) {
        slice key = slice_of(keys[r.key]);
        TRY(walk_visit(c, bucket.id, key, true, add_version, &r, error));
        TRY(walk_visit(c, area_id(bucket.id, AREA_VERSIONS), key, true, add_version, &r, error));
        rows_left -= r.state->counts[r.key];
        object o;
        bool found = false;
        TRY(catalog_find(c, snapshot.id, key, &o, &found, error));
        r.state->shown[r.key].is_marker = true;
        TRY(found ? read_version(&r, &o, &r.state->shown[r.key], error) : TW_OK);
    }
    return rows_left == 0 ? TW_OK : fail(error, TW_CORRUPT, "the totals are wrong");
}

/* A backup shows nothing until its first run has finished. Free `s->all` afterwards. */
static tw_status read_state(tw_store *store, state *s, tw_error *error)
{
    catalog *c = NULL;
    backup_origin origin;
    *s = (state){0};
    /* So that it never moves. */
    buffer_reserve(&s->all, 16 * MIB);
    TRY(store_begin(store, false, &c, error));
    tw_status status = backups_get_origin(c, &origin, error);
    if (status == TW_OK && (origin.source_id == 0 || origin.done != 0)) {
        status = read_keys((reading){store, s}, c, error);
    }
    return store_end(store, c, status, error);
}

static void encode_version(buffer *to, size_t place, const version *v)
{
    buffer_put_varint(to, 2 * place + v->is_marker);
    buffer_put_slice(to, v->bytes);
}

static void encode(const state *s, value *to)
{
    for (size_t key = 0; key < NAMES; key++) {
        for (size_t i = 0; i < s->counts[key]; i++) {
            encode_version(&to->bytes, key, &s->versions[key][i]);
        }
        if (s->has_snapshot) {
            encode_version(&to->bytes, NAMES + key, &s->shown[key]);
        }
    }
    to->present = to->bytes.size > 0;
}

static version newest(const state *s, size_t key)
{
    return s->counts[key] > 0 ? s->versions[key][0] : (version){true};
}

static void push(state *s, size_t key, version v)
{
    memmove(&s->versions[key][1], s->versions[key], s->counts[key]++ * sizeof v);
    s->versions[key][0] = v;
}

/* ---- The steps. Each leaves in the state what it should make of it. ---- */

static tw_status set_up(void *context, transaction *t, tw_error *error)
{
    lifecycle_rule rule = {
        .given = 1 << RULE_ENABLED | 1 << RULE_NONCURRENT_DAYS | 1 << RULE_NEWER_VERSIONS,
        .numbers = {[RULE_ENABLED] = 1, [RULE_NONCURRENT_DAYS] = 1, [RULE_NEWER_VERSIONS] = 1}};
    bucket_info bucket;
    TRY(transaction_add_bucket(t, bucket_name, &bucket, error));
    TRY(transaction_set_versioning(t, &bucket, VERSIONING_ENABLED, error));
    buffer rules = {0};
    lifecycle_add(&rules, &rule);
    tw_status status = transaction_set_lifecycle(t, &bucket, buffer_slice(&rules), error);
    buffer_free(&rules);
    return status;
}

static void stop(void)
{
    tw_store_close(live);
    live = NULL;
    disk_fault.dead = false;
}

static tw_status start(void)
{
    TRY(open_small_store(LIVE STORE_FOLDER, &live, &why));
    return transaction_run(live, set_up, NULL, &why);
}

static tw_status put_or_delete(state *s)
{
    size_t key = draw(&chance, NAMES);
    version v = {draw(&chance, 4) == 0};
    size_t size = v.is_marker ? 0 : draw(&chance, draw(&chance, 8) ? 5000 : 3 * BLOCK_BYTES);
    char *data = buffer_extend(&s->all, size);
    for (size_t i = 0; i < size; i++) {
        data[i] = (char)draw(&chance, 256);
    }
    v.bytes = (slice){data, size};
    push(s, key, v);
    char address[16];
    tw_writer *writer = NULL;
    snprintf(address, sizeof address, "tw://data/%zu", key);
    TRY(tw_writer_open(live, &writer, &why));
    tw_status status =
        v.is_marker ? tw_delete(writer, address, &why) : tw_put(writer, address, data, size, &why);
    status = status == TW_OK ? tw_commit(writer, &why) : status;
    tw_writer_close(writer);
    return status;
}

static tw_status copy(state *s)
{
    size_t from = draw(&chance, NAMES);
    size_t to = (from + 1) % NAMES;
    bool moves = draw(&chance, 2);
    if (newest(s, from).is_marker) {
        return TW_OK;
    }
    push(s, to, newest(s, from));
    if (moves) {
        push(s, from, (version){true});
    }
    object_copy one = {{bucket_name, slice_of(keys[from])}, {bucket_name, slice_of(keys[to])}};
    return store_copy_objects(live, &one, 1, moves, &why);
}

static tw_status delete_version(void *context, transaction *t, tw_error *error)
{
    const object *o = context;
    return transaction_delete_version(t, (url){bucket_name, o->key}, o, error);
}

static tw_status remove_version(state *s)
{
    size_t key = draw(&chance, NAMES);
    if (s->counts[key] == 0) {
        return TW_OK;
    }
    size_t at = draw(&chance, MIN(s->counts[key], 2));
    version *v = &s->versions[key][at];
    object o = {slice_of(keys[key]), .facts = v->facts};
    memmove(v, v + 1, (--s->counts[key] - at) * sizeof *v);
    return transaction_run(live, delete_version, &o, &why);
}

static tw_status restore(state *s)
{
    for (size_t key = 0; key < NAMES; key++) {
        version now = newest(s, key);
        version then = s->shown[key];
        if (now.is_marker != then.is_marker ||
            (!now.is_marker && now.facts.modified_ns != then.facts.modified_ns)) {
            push(s, key, then);
        }
    }
    return store_restore_snapshot(live, bucket_name, snapshot_name, &(task){0},
                                  &(restore_result){0}, &why);
}

static tw_status use_snapshot(state *s)
{
    if (s->has_snapshot && draw(&chance, 2)) {
        return restore(s);
    }
    s->has_snapshot = !s->has_snapshot;
    if (!s->has_snapshot) {
        return store_remove_snapshot(live, bucket_name, snapshot_name, &(task){0}, &why);
    }
    for (size_t key = 0; key < NAMES; key++) {
        s->shown[key] = newest(s, key);
    }
    return store_create_snapshot(live, bucket_name, snapshot_name, &(snapshot_info){0}, &why);
}

static tw_status expire(state *s)
{
    for (size_t key = 0; key < NAMES; key++) {
        s->counts[key] = MIN(s->counts[key], 2);
    }
    return store_apply_lifecycle(live, INT64_MAX, &(task){0}, &(expire_result){0}, &why);
}

static tw_status compact_store(tw_store *store, tw_error *error)
{
    return store_compact(store, COMPACT_THOROUGH_PERCENT, &(task){0}, &(compact_result){0}, error);
}

static tw_status compact(state *s)
{
    return compact_store(live, &why);
}

static tw_status back_up_to(tw_store *store, const char *folder, tw_error *error)
{
    tw_store *backup = NULL;
    TRY(open_small_store(folder, &backup, error));
    tw_status status = store_backup(store, backup, &(task){0}, &(backup_result){0}, error);
    status = status == TW_OK && draw(&chance, 3) == 0 ? compact_store(backup, error) : status;
    tw_store_close(backup);
    return status;
}

static tw_status back_up(state *s)
{
    return back_up_to(live, LIVE BACKUP_FOLDER, &why);
}

/* The state of the drive that has been added, or DRIVE_MISSING. */
static drive_state find_drive(const tw_store *store)
{
    buffer all = {0};
    drives_list(store->folder_fd, &all);
    drive_state found =
        all.size > sizeof(drive) ? BUFFER_ITEMS(all, drive)[1].state : DRIVE_MISSING;
    buffer_free(&all);
    return found;
}

static tw_status change_drives(state *s)
{
    if (find_drive(live) > DRIVE_LEAVING) {
        return store_add_drive(live, LIVE FILES_FOLDER, &why);
    }
    if (draw(&chance, 2) || find_drive(live) == DRIVE_LEAVING) {
        TRY(store_add_drive(live, LIVE STORE_FOLDER, &why));
        return store_remove_drive(live, LIVE FILES_FOLDER, false, &(task){0}, &why);
    }
    return store_remove_drive(live, LIVE STORE_FOLDER, false, &(task){0}, &why);
}

static tw_status restart(state *s)
{
    stop();
    return start();
}

void history_run(uint64_t seed)
{
    static tw_status (*const steps[])(state *) = {
        put_or_delete, put_or_delete,  put_or_delete, put_or_delete, put_or_delete, copy,
        use_snapshot,  use_snapshot,   expire,        compact,       back_up,       back_up,
        change_drives, remove_version, change_drives, restart,
    };
    static const int codes[] = {0, 0, EIO, ENOSPC};
    static state s;
    chance = mix64(seed);
    for (int i = 0; i < STEPS; i++) {
        bool running = live;
        tw_status status = running ? read_state(live, &s, &why) : TW_OK;
        bool faulty = status == TW_OK && seed % 2 == 1 && draw(&chance, 3) == 0;
        disk_fault.calls_left = faulty ? 1 + (unsigned)draw(&chance, 4U << draw(&chance, 5)) : 0;
        disk_fault.code = codes[draw(&chance, COUNT_OF(codes))];
        __typeof__(restart) *step = running ? steps[draw(&chance, COUNT_OF(steps))] : restart;
        attempt *a = model_begin();
        status = status == TW_OK ? step(&s) : status;
        size_t changed = step == back_up ? OF_BACKUP : OF_STORE;
        /* What a restart finds after a failed commit is for that attempt to explain. */
        a->touches[changed] = step != restart && step != compact && step != change_drives;
        encode(&s, &a->values[changed]);
        buffer_free(&s.all);
        s = (state){0};
        model_end(status == TW_OK && !disk_fault.dead);
        if (status != TW_OK && (!faulty || disk_fault.calls_left > 0)) {
            printf("FAILED: seed %zu, step %d, with no fault: %s\n", seed, i, why.message);
            exit(1);
        }
        disk_fault.calls_left = 0;
        /* A commit that failed may show after a restart, and the next step must start from that. */
        if (status != TW_OK || disk_fault.dead) {
            stop();
        }
    }
    stop();
}

/* ---- Checking ---- */

static tw_status read_value(const char *folder, value *to, tw_error *error)
{
    static state s;
    tw_store *store = NULL;
    TRY(open_small_store(folder, &store, error));
    tw_status status = read_state(store, &s, error);
    encode(&s, to);
    buffer_free(&s.all);
    tw_store_close(store);
    return status;
}

static tw_status go_on(const char *image, const char *folder, const char *backup, tw_error *error)
{
    char drive_folder[64];
    tw_store *store = NULL;
    snprintf(drive_folder, sizeof drive_folder, "%s" FILES_FOLDER, image);
    TRY(open_small_store(folder, &store, error));
    /* An image is a copy of the store's folder. */
    tw_status status =
        find_drive(store) == DRIVE_FOREIGN ? store_add_drive(store, drive_folder, error) : TW_OK;
    status = status == TW_OK ? compact_store(store, error) : status;
    status = status == TW_OK ? back_up_to(store, backup, error) : status;
    tw_store_close(store);
    return status;
}

tw_status history_check(const char *image, size_t time, bool goes_on, tw_error *error)
{
    char folder[64];
    char backup[64];
    snprintf(folder, sizeof folder, "%s" STORE_FOLDER, image);
    snprintf(backup, sizeof backup, "%s" BACKUP_FOLDER, image);
    value found[KEYS] = {0};
    value later[KEYS] = {0};
    tw_status status = read_value(folder, &found[OF_STORE], error);
    status = status == TW_OK ? read_value(backup, &found[OF_BACKUP], error) : status;
    const char *flaw = status == TW_OK ? model_judge(time, found) : NULL;
    if (status == TW_OK && !flaw && goes_on) {
        status = go_on(image, folder, backup, error);
        status = status == TW_OK ? read_value(folder, &later[OF_STORE], error) : status;
        status = status == TW_OK ? read_value(backup, &later[OF_BACKUP], error) : status;
        slice wanted = buffer_slice(&found[OF_STORE].bytes);
        if (status == TW_OK && (!slice_equal(buffer_slice(&later[OF_STORE].bytes), wanted) ||
                                !slice_equal(buffer_slice(&later[OF_BACKUP].bytes), wanted))) {
            flaw = "a compaction or the next backup has lost something";
        }
    }
    values_free(found);
    values_free(later);
    return flaw ? fail(error, TW_CORRUPT, "%s", flaw) : status;
}
