/* tw_prepare: converts a source once, into files that a scan reads in place.
 *
 * The source is cut into *shards* of equally many samples, and each becomes one file. A file
 * appears whole or not at all, and its name holds a digest of the source and the options. So a
 * listing shows which shards are done, and a run that was stopped goes on with the others. A
 * *marker* file is written first and removed last, and fails every scan in between.
 *
 * A pipeline reads *chunks* of a shard in order, and converts them on all cores. */
#include "base/interrupt.h"
#include "base/options.h"
#include "feed/pipeline.h"
#include "feed/prepare/preparer.h"
#include "feed/readers/prepared.h"
#include "feed/scan/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define CHUNK_INPUT_BYTES (256 * KIB)
#define CHUNK_SAMPLES_MAX 1024

/* A stopped run loses one shard's work. */
#define USUAL_SHARDS 16
#define SHARD_MIN_BYTES MIB
#define SHARD_MAX_BYTES (256 * MIB)

#define NAME_BYTES 96

extern const preparer_ops tokens_preparer, images_preparer;
static const preparer_ops *const preparers[] = {&tokens_preparer, &images_preparer};

typedef struct input_chunk {
    uint64_t first;
    rows *from;
    rows *to;
} input_chunk;

typedef struct prepare_job {
    const preparer_ops *ops;
    preparation preparation;
    tw_transfer *transfer;
    const char *folder;
    uint64_t digest;
    uint64_t shard_samples;
    uint64_t shards;

    /* From the listing. */
    bool *is_done; /* for each shard */
    uint64_t shards_done;
    bool has_marker;
    buffer foreign; /* a name that is not of this preparation; one of another's comes first */

    pipeline pipeline;
    atomic_bool cancelled;
    input_chunk chunks[4 * THREADS_MAX];
    tw_reader *reader;
    uint64_t planned;

    prepared_writer writer;
    tw_prepare_stats stats;
} prepare_job;

/* ---- The folder ---- */

/* The shard past the last is the marker. */
static const char *name_shard(const prepare_job *j, uint64_t shard, char name[NAME_BYTES])
{
    int size = shard < j->shards ? snprintf(name, NAME_BYTES, "part-%07" PRIu64, shard)
                                 : snprintf(name, NAME_BYTES, "unfinished");
    snprintf(name + size, NAME_BYTES - (size_t)size, "-%016" PRIx64 "." PREPARED_EXTENSION,
             j->digest);
    return name;
}

static bool is_prepared(slice name)
{
    return slice_ends_with(name, slice_of("." PREPARED_EXTENSION));
}

static bool note_name(const char *name, void *context)
{
    prepare_job *j = context;
    char ours[NAME_BYTES];
    bool is_part = slice_starts_with(slice_of(name), slice_of("part-"));
    uint64_t shard =
        is_part ? MIN(strtoull(name + strlen("part-"), NULL, 10), j->shards) : j->shards;
    if (strcmp(name, name_shard(j, shard, ours)) == 0) {
        *(is_part ? &j->is_done[shard] : &j->has_marker) = true;
        j->shards_done += is_part;
    } else if (name[0] != '.' && !is_prepared(buffer_slice(&j->foreign))) {
        buffer_set(&j->foreign, slice_of(name));
    }
    return true;
}

/* Files that a user adds later, such as a README, do no harm. */
static tw_status list_folder(prepare_job *j, tw_error *error)
{
    TRY(tw_folder_list(j->transfer, j->folder, note_name, j, error));
    if (is_prepared(buffer_slice(&j->foreign))) {
        return fail(error, TW_INVALID,
                    "%s was prepared from other data, or with another tokenizer or other options; "
                    "remove its files, or choose another address",
                    j->folder);
    }
    if (j->foreign.size > 0 && j->shards_done == 0 && !j->has_marker) {
        return fail(error, TW_INVALID, "%s has other files, such as %s; choose an empty folder",
                    j->folder, buffer_text(&j->foreign));
    }
    return j->foreign.failed ? fail_memory(error) : TW_OK;
}

/* Writes the writer's file as a shard, or removes that. */
static tw_status change_file(prepare_job *j, uint64_t shard, bool removes, tw_error *error)
{
    prepared_writer *w = &j->writer;
    char name[NAME_BYTES];
    buffer url = {0};
    buffer_printf(&url, "%s%s%s", j->folder,
                  slice_ends_with(slice_of(j->folder), slice_of("/")) ? "" : "/",
                  name_shard(j, shard, name));
    buffer_text(&url);
    tw_status status = url.failed ? fail_memory(error)
                       : removes  ? tw_remove(j->transfer, url.data, error)
                                  : prepared_finish(w, shard == j->shards, error);
    if (status == TW_OK && !removes) {
        const tw_range ranges[] = {{0, w->head.size, w->head.data},
                                   {w->head.size, w->values.size, w->values.data}};
        status = tw_write(j->transfer, url.data, ranges, COUNT_OF(ranges), error);
    }
    prepared_free(w);
    buffer_free(&url);
    return status;
}

/* ---- The threads ---- */

static uint64_t shard_end(const prepare_job *j, uint64_t sample)
{
    return MIN(align_up(sample + 1, j->shard_samples), j->preparation.source->count);
}

static tw_status read_chunk(void *context, size_t slot, bool *ended, tw_error *error)
{
    prepare_job *j = context;
    const preparation *p = &j->preparation;
    while (j->planned < p->source->count && j->is_done[j->planned / j->shard_samples]) {
        j->planned = shard_end(j, j->planned);
    }
    *ended = j->planned == p->source->count;
    if (*ended) {
        return TW_OK;
    }
    uint64_t numbers[CHUNK_SAMPLES_MAX];
    size_t count = MIN(shard_end(j, j->planned) - j->planned,
                       clamp(CHUNK_INPUT_BYTES / p->mean_bytes, 1, CHUNK_SAMPLES_MAX));
    unsigned fields = 0;
    while (p->inputs[fields]) {
        fields++;
    }
    input_chunk *c = &j->chunks[slot];
    *c = (input_chunk){j->planned, rows_new(fields), rows_new(schema_count(&p->outputs))};
    for (size_t i = 0; i < count; i++) {
        numbers[i] = j->planned++;
    }
    const tw_value *values = NULL;
    TRY(c->from && c->to ? tw_reader_read(j->reader, numbers, count, &values, error)
                         : fail_memory(error));
    for (size_t i = 0; i < count; i++) {
        for (unsigned f = 0; f < fields; f++, values++) {
            if (values->data) {
                rows_set(c->from, f, (slice){values->data, values->size});
            }
        }
        TRY(rows_end(c->from, error));
    }
    return TW_OK;
}

static tw_status convert_chunk(void *context, unsigned worker, size_t slot, tw_error *error)
{
    prepare_job *j = context;
    const input_chunk *c = &j->chunks[slot];
    return j->ops->convert(&j->preparation, c->from, c->first, c->to, error);
}

static void release_chunk(void *context, size_t slot)
{
    input_chunk *c = &((prepare_job *)context)->chunks[slot];
    rows_release(c->from);
    rows_release(c->to);
    *c = (input_chunk){0};
}

static tw_status write_chunk(prepare_job *j, const input_chunk *c, tw_error *error)
{
    const preparation *p = &j->preparation;
    for (uint32_t i = 0; i < c->to->count; i++) {
        char key[TW_KEY_BYTES];
        key[0] = '\0';
        if (rows_fault(c->to, i)) {
            j->stats.skipped++;
            continue;
        }
        if (p->keeps_keys) {
            TRY(tw_source_key(p->source, c->first + i, key, error));
        }
        prepared_add_row(&j->writer, c->to, i, slice_of(key));
    }
    if (c->first + c->from->count == shard_end(j, c->first)) {
        TRY(change_file(j, c->first / j->shard_samples, false, error));
    }
    j->stats.samples_done += c->from->count;
    if (p->options->progress) {
        p->options->progress(p->options->context, &j->stats);
    }
    return TW_OK;
}

static tw_status write_shards(prepare_job *j, tw_error *error)
{
    static const pipeline_ops ops = {read_chunk, convert_chunk, release_chunk};
    const preparation *p = &j->preparation;
    interrupter stop = interrupter_of_flag(&j->cancelled);
    tw_source_options options = {sizeof options, .interrupted = stop.asked,
                                 .context = stop.context};
    TRY(tw_reader_open(p->source, p->inputs, &options, &j->reader, error));
    if (!p->source->is_reordered) {
        reader_set_cache(j->reader, 0);
    }
    if (p->skips_corrupt) {
        reader_skip_bad_rows(j->reader);
    }
    j->pipeline = (pipeline){&ops, j, COUNT_OF(j->chunks), &j->cancelled};
    TRY(pipeline_open(&j->pipeline, thread_cores() + 1, error));
    pipeline_start(&j->pipeline);
    for (;; pipeline_advance(&j->pipeline)) {
        size_t slot = 0;
        TRY(pipeline_wait(&j->pipeline, &slot, error));
        if (slot == PIPELINE_ENDED) {
            return TW_OK;
        }
        TRY(write_chunk(j, &j->chunks[slot], error));
    }
}

/* ---- The job ---- */

static tw_status plan_shards(prepare_job *j, tw_error *error)
{
    preparation *p = &j->preparation;
    for (size_t i = 0; i < COUNT_OF(preparers) && !j->ops; i++) {
        j->ops = preparers[i]->is_asked_for(p->options) ? preparers[i] : NULL;
    }
    if (!j->ops) {
        return fail(error, TW_INVALID,
                    "preparing needs a decoder, such as that of tokens or images");
    }
    if (p->options->tokens && p->options->decodings && *p->options->decodings) {
        return fail(error, TW_INVALID, "tokens are prepared alone, without other decoders");
    }
    TRY(j->ops->open(p, error));
    uint64_t count = p->source->count;
    p->mean_bytes = MAX(p->mean_bytes, 1);
    uint64_t bytes = clamp(count * p->mean_bytes / USUAL_SHARDS, SHARD_MIN_BYTES, SHARD_MAX_BYTES);
    j->shard_samples = MAX(bytes / p->mean_bytes, 1);
    j->shards = divide_up(count, j->shard_samples);
    j->digest = mix64(mix64(p->source->shown.digest + j->shard_samples) + p->digest);
    j->writer.schema = &p->outputs;
    j->is_done = calloc(j->shards + 1, sizeof *j->is_done);
    return j->is_done ? TW_OK : fail_memory(error);
}

static tw_status run_job(prepare_job *j, const tw_transfer_options *transfer, tw_error *error)
{
    TRY(plan_shards(j, error));
    TRY(tw_transfer_open(transfer, &j->transfer, error));
    TRY(list_folder(j, error));
    j->stats = (tw_prepare_stats){j->preparation.source->count};
    for (uint64_t shard = 0; shard < j->shards; shard++) {
        uint64_t first = shard * j->shard_samples;
        j->stats.samples_done += j->is_done[shard] ? shard_end(j, first) - first : 0;
    }
    if (j->shards_done == j->shards) {
        return j->has_marker ? change_file(j, j->shards, true, error) : TW_OK;
    }
    TRY(tw_folder_create(j->transfer, j->folder, error));
    TRY(change_file(j, j->shards, false, error));
    TRY(write_shards(j, error));
    return change_file(j, j->shards, true, error);
}

tw_status tw_prepare(tw_source *source, const char *url, const tw_prepare_options *given,
                     tw_error *error)
{
    tw_prepare_options options;
    TRY(options_read(&options, given, error));
    prepare_job *j = calloc(1, sizeof *j);
    if (!j) {
        return fail_memory(error);
    }
    j->preparation = (preparation){source, &options};
    j->folder = url;
    tw_transfer_options transfer = {sizeof transfer, options.store,
                                    .interrupted = options.interrupted,
                                    .interrupted_context = options.context};
    interrupter outer = interrupt_watch((interrupter){options.interrupted, options.context});
    tw_status status = run_job(j, &transfer, error);
    interrupt_watch(outer);
    pipeline_close(&j->pipeline);
    tw_reader_close(j->reader);
    tw_transfer_close(j->transfer);
    if (j->preparation.state) {
        j->ops->close(&j->preparation);
    }
    schema_free(&j->preparation.outputs);
    prepared_free(&j->writer);
    buffer_free(&j->foreign);
    free(j->is_done);
    free(j);
    return status;
}
