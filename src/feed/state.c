#include "feed/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Only a state that has strata needs the second version. */
#define VERSION 2
#define PARTITIONS_MAX 1000
#define WORLD_SIZE_MAX (1 << 20)
#define DIGEST_TEXT_BYTES 17

static const char *const shuffles[] = {"exact", "blocks", "none"};

uint64_t state_names_digest(const samples *s)
{
    return mix64(s->dataset->names_digest + s->count + s->layout_digest);
}

static const char *digest_text(uint64_t digest, char text[DIGEST_TEXT_BYTES])
{
    snprintf(text, DIGEST_TEXT_BYTES, "%016" PRIx64, digest);
    return text;
}

static int add_partition(json_t *partitions, const partition *d, uint64_t done, uint32_t after)
{
    if (done == 0 && after == 0) {
        return 0;
    }
    return json_array_append_new(
        partitions, json_pack(after > 0 ? "[IIbIII]" : "[IIbII]", (json_int_t)d->world_size,
                              (json_int_t)d->batch_size, d->drop_last,
                              (json_int_t)d->buffer_batches, (json_int_t)done, (json_int_t)after));
}

json_t *state_make(const samples *s, const order *o, uint64_t done, uint32_t samples_after)
{
    json_t *partitions = json_array();
    int failed = 0;
    for (size_t i = 0; i < BUFFER_COUNT(o->past, partition); i++) {
        const partition *d = &BUFFER_ITEMS(o->past, partition)[i];
        failed |= add_partition(partitions, d, d->batches_done, d->samples_after);
    }
    failed |= add_partition(partitions, &o->now, done, samples_after);
    char names[DIGEST_TEXT_BYTES];
    char versions[DIGEST_TEXT_BYTES];
    json_t *state =
        json_pack("{si sI sI ss sI ss ss ss sI so}", "version", o->strata > 0 ? VERSION : 1,
                  "epoch", (json_int_t)o->epoch, "seed", (json_int_t)o->options.seed, "shuffle",
                  shuffles[o->options.shuffle], "samples", (json_int_t)s->count, "names",
                  digest_text(state_names_digest(s), names), "source", s->dataset->ops->name,
                  "contents", digest_text(s->dataset->versions_digest, versions), "block_samples",
                  (json_int_t)o->block_samples, "progress", partitions);
    if (o->strata > 0) {
        failed |= json_object_set_new(state, "strata", json_integer(o->strata));
    }
    if (s->dataset->pinned) {
        failed |= json_object_set_new(state, "pinned", json_string(s->dataset->pinned));
    }
    if (s->fields.label_is_extra) {
        failed |= json_object_set_new(state, "labels", json_string("cls"));
    }
    if (failed) {
        json_decref(state);
    }
    return failed ? NULL : state;
}

typedef struct saved {
    json_int_t epoch;
    json_int_t seed;
    const char *shuffle;
    json_int_t samples;
    const char *names;
    const char *source;
    const char *contents;
    json_int_t block_samples;
    json_t *progress;
} saved;

static tw_status fail_changed(const samples *s, const char *how, tw_error *error)
{
    if (!s->older_layout) {
        return fail(error, TW_INVALID, "the dataset has changed since the state was saved: %s",
                    how);
    }
    return fail(error, TW_INVALID,
                "the dataset has changed since the state was saved: %s. If Tensorwell 0.1.0 saved "
                "it, the reason is that it %s; load no state, and start its epoch again with "
                "`set_epoch`",
                how, s->older_layout);
}

/* Each source tells versions its own way, so a copy in another is judged by names and sizes. */
static tw_status check_same(const samples *s, const order *o, const saved *v, tw_error *error)
{
    char text[DIGEST_TEXT_BYTES];
    if ((uint64_t)v->samples != s->count) {
        char how[80];
        snprintf(how, sizeof how, "it had %" PRIu64 " samples, and has %" PRIu64,
                 (uint64_t)v->samples, s->count);
        return fail_changed(s, how, error);
    }
    if (strcmp(v->names, digest_text(state_names_digest(s), text)) != 0 ||
        (strcmp(v->source, s->dataset->ops->name) == 0 &&
         strcmp(v->contents, digest_text(s->dataset->versions_digest, text)) != 0)) {
        return fail_changed(s, "some key, size or content differs", error);
    }
    if ((uint64_t)v->seed != o->options.seed ||
        strcmp(v->shuffle, shuffles[o->options.shuffle]) != 0) {
        return fail(
            error, TW_INVALID,
            "the state is for the seed %lld and the shuffle \"%s\", but the loader has %lld "
            "and \"%s\"",
            v->seed, v->shuffle, (json_int_t)o->options.seed, shuffles[o->options.shuffle]);
    }
    return TW_OK;
}

static bool read_partition(json_t *item, partition *d)
{
    json_int_t n[5] = {0};
    int drop_last = 0;
    bool sound = json_unpack(item, json_array_size(item) > 5 ? "[IIbIII!]" : "[IIbII!]", &n[0],
                             &n[1], &drop_last, &n[2], &n[3], &n[4]) == 0;
    *d = (partition){(uint32_t)n[0], (uint32_t)n[1], drop_last,
                     (uint64_t)n[2], (uint64_t)n[3], (uint32_t)n[4]};
    return sound && n[0] > 0 && n[0] <= WORLD_SIZE_MAX && n[1] > 0 && n[1] <= INT32_MAX &&
           n[3] >= 0 && n[4] >= 0 && n[4] < n[1] && (n[3] > 0 || n[4] > 0);
}

double state_share_read(const json_t *state)
{
    const json_t *partitions = json_object_get(state, "progress");
    double read = 0;
    for (size_t i = 0; i < json_array_size(partitions); i++) {
        partition d;
        read_partition(json_array_get(partitions, i), &d);
        read += ((double)d.batches_done * d.batch_size + d.samples_after) * d.world_size;
    }
    double all = json_number_value(json_object_get(state, "samples"));
    return read < all ? read / all : read > 0;
}

tw_status state_check_kind(const json_t *state, const char *kind, const char *words, int version,
                           tw_error *error)
{
    const char *its = json_string_value(json_object_get(state, "kind"));
    if (strcmp(its ? its : "", kind) != 0) {
        return fail(error, TW_INVALID, "this is not the state of %s", words);
    }
    if (json_integer_value(json_object_get(state, "version")) > version) {
        return fail(error, TW_UNSUPPORTED,
                    "a newer Tensorwell saved the state; upgrade Tensorwell");
    }
    return TW_OK;
}

static tw_status resume(const samples *s, order *o, json_t *state, tw_error *error)
{
    TRY(state_check_kind(state, "", "a loader of one dataset's samples", VERSION, error));
    saved v;
    json_error_t problem;
    if (json_unpack_ex(state, &problem, 0, "{sI sI ss sI ss ss ss sI so}", "epoch", &v.epoch,
                       "seed", &v.seed, "shuffle", &v.shuffle, "samples", &v.samples, "names",
                       &v.names, "source", &v.source, "contents", &v.contents, "block_samples",
                       &v.block_samples, "progress", &v.progress) != 0) {
        return fail(error, TW_INVALID, "this is not a loader's state: %s", problem.text);
    }
    tw_status same = check_same(s, o, &v, error);
    const char *pinned = json_string_value(json_object_get(state, "pinned"));
    if (same != TW_OK && error && pinned && s->dataset->pinned &&
        strcmp(pinned, s->dataset->pinned) != 0) {
        tw_error cause = *error;
        error_set(error, same,
                  "%s; the state was saved from %s, so put that revision into the address",
                  cause.message, pinned);
    }
    TRY(same);
    size_t count = json_array_size(v.progress);
    if (count > PARTITIONS_MAX) {
        return fail(error, TW_INVALID, "an epoch can change its ranks or batch size %d times",
                    PARTITIONS_MAX);
    }
    partition *partitions = calloc(count + 1, sizeof *partitions);
    if (!partitions) {
        return fail_memory(error);
    }
    json_int_t strata = json_integer_value(json_object_get(state, "strata"));
    bool has_strata = json_integer_value(json_object_get(state, "version")) == VERSION;
    bool sound = json_is_array(v.progress) && v.block_samples >= 0 &&
                 v.block_samples <= INT32_MAX &&
                 (has_strata ? strata > 0 && strata <= STRATA_MAX : strata == 0);
    blocking blocks = {(uint64_t)v.block_samples, (uint32_t)strata};
    for (size_t i = 0; i < count; i++) {
        sound &= read_partition(json_array_get(v.progress, i), &partitions[i]);
    }
    tw_status status = sound ? order_resume(o, (uint64_t)v.epoch, blocks, partitions, count, error)
                             : fail(error, TW_INVALID, "the state is damaged");
    free(partitions);
    return status;
}

static tw_status note_new_labels(samples *s, const json_t *state, tw_error *error)
{
    if (!s->fields.label_is_extra || s->labels.folders == 0 || json_object_get(state, "labels")) {
        return TW_OK;
    }
    s->notes.of[NOTE_RELABELLED].count = 0;
    note_object(&s->notes.of[NOTE_RELABELLED], s->count, s->dataset,
                samples_object(s, 0, s->fields.label));
    return notes_write(&s->notes, &s->warning, error);
}

tw_status state_load(samples *s, order *o, json_t *state, tw_error *error)
{
    TRY(resume(s, o, state, error));
    return note_new_labels(s, state, error);
}
