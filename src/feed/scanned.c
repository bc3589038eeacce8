#include "feed/scanned.h"

#include "base/text.h"
#include "feed/formats/names.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- The format of cells. Its numbers are rows, and a column that lies elsewhere is empty. ----
 */

static const cell *cell_of(const projection *p, unsigned column, uint64_t row, row_place *place)
{
    const scan_table *t = p->source->table;
    place->row = row;
    place->file = table_file(t, row, place->file);
    return pick_cell(t, projection_pick(p, column), place);
}

static void measure(const samples *s, sample_run run, uint64_t *sizes)
{
    const projection *p = s->context;
    bool in_file = projection_pick(p, run.column)->home == IN_FILE;
    row_place place = {0};
    for (size_t i = 0; i < run.count; i++) {
        const cell *c = in_file ? cell_of(p, run.column, run.numbers[i], &place) : NULL;
        sizes[i] = c ? c->size : 0;
    }
}

static tw_status add_ranges(samples *s, sample_run run, const uint64_t *places, uint64_t base,
                            buffer *ranges, tw_error *error)
{
    const projection *p = s->context;
    row_place place = {0};
    for (size_t i = 0; projection_pick(p, run.column)->home == IN_FILE && i < run.count; i++) {
        const cell *c = cell_of(p, run.column, run.numbers[i], &place);
        if (c) {
            TRY(slicer_add_ranges(&s->slicer, place.file->object, c->offset, c->size,
                                  base + places[i], ranges, error));
        }
    }
    return TW_OK;
}

static sample_extent locate(const samples *s, uint64_t row, unsigned column)
{
    row_place place = {0};
    const cell *c = cell_of(s->context, column, row, &place);
    return (sample_extent){place.file->object, c->offset, c->size};
}

static void blame(const samples *s, uint64_t row, tw_error *error)
{
    table_blame(s->source->table, row, TW_CORRUPT, error);
}

static const format_ops cells_format = {.cuts_objects = true,
                                        .measure = measure,
                                        .add_ranges = add_ranges,
                                        .locate = locate,
                                        .blame = blame};

static const format_ops whole_files_format = {
    .measure = measure, .add_ranges = add_ranges, .locate = locate, .blame = blame};

/* ---- Fields ---- */

static bool is_listed(const tw_loader_options *options, const char *name)
{
    const char *const *names = options->fields;
    while (names && *names && strcmp(*names, name) != 0) {
        names++;
    }
    return !names || *names;
}

tw_status scanned_choose_field(const tw_loader_options *options, const decoder_ops *ops,
                               const char **chosen, tw_error *error)
{
    const tw_source *s = options->source;
    const char *const *given = options->fields;
    if (given && given[0] && (!given[1] || !source_find_field(s, slice_of(given[0])))) {
        *chosen = given[0];
        return TW_OK;
    }
    for (int pass = 0; pass < 3; pass++) {
        unsigned found = 0;
        for (uint32_t i = 0; i < s->shown.fields; i++) {
            const tw_source_field *f = tw_source_get_field(s, i);
            bool by_name = ops->field_names && f->kind != TW_KIND_TEXT &&
                           name_is_among(slice_of(f->name), slice_of(ops->field_names));
            bool fits = pass == 0 ? by_name : f->kind == (pass == 1 ? TW_KIND_BYTES : TW_KIND_LIST);
            if (fits && is_listed(options, f->name)) {
                *chosen = f->name;
                found++;
            }
        }
        if (found == 1) {
            return TW_OK;
        }
    }
    return fail(error, TW_INVALID,
                "%s: it is not clear which field holds the %s; name it, as in decode={\"%s\": …}",
                s->table->address, ops->name, *chosen ? *chosen : tw_source_get_field(s, 0)->name);
}

static bool is_taken_as_alternative(const projection *p, const char *name)
{
    for (unsigned i = 0; i < schema_count(&p->schema); i++) {
        if (name_is_among(slice_of(name), slice_of(schema_field(&p->schema, i)->name))) {
            return strchr(schema_field(&p->schema, i)->name, ';');
        }
    }
    return false;
}

static tw_status choose_fields(feed *f, const tw_loader_options *options,
                               const char *const *decoded, tw_error *error)
{
    projection *p = &f->scanned->projection;
    for (unsigned k = 0; k < f->decoding.count; k++) {
        const char *name = decoded[k];
        if (!name) {
            TRY(scanned_choose_field(options, f->decoding.decoders[k].ops, &name, error));
        }
        TRY(projection_add(p, name, error));
    }
    if (options->fields) {
        TRY(projection_add_all(p, options->fields, error));
    }
    for (uint32_t i = 0; !options->fields && i < p->source->shown.fields; i++) {
        const char *const one[] = {tw_source_get_field(p->source, i)->name, NULL};
        if (!is_taken_as_alternative(p, one[0])) {
            TRY(projection_add_all(p, one, error));
        }
    }
    if (schema_count(&p->schema) == 0) {
        return fail(error, TW_INVALID, "%s: there is no field to read", p->source->table->address);
    }
    for (unsigned i = 0; i < schema_count(&p->schema); i++) {
        TRY(schema_add(&f->decoding.input, schema_field(&p->schema, i), error));
    }
    return TW_OK;
}

/* A whole file that lacks a field would otherwise end the run only when its turn comes. */
static tw_status check_files_have_fields(const projection *p, tw_error *error)
{
    const scan_table *t = p->source->table;
    for (unsigned i = 0; i < schema_count(&p->schema); i++) {
        const char *name = schema_field(&p->schema, i)->name;
        int own =
            projection_pick(p, i)->home == IN_JOIN ? -1 : schema_find(&t->schema, slice_of(name));
        slice lacking = own < 0 ? (slice){0} : BUFFER_ITEMS(t->doubts, field_doubts)[own].lacking;
        if (lacking.size > 0 && !t->options.skip_corrupt && p->source->count == t->rows) {
            return fail(error, TW_INVALID,
                        "%s: the files' schemas differ: %.*s has no field \"%s\"; leave that out "
                        "of `fields`, or scan with on_error=\"skip\"",
                        t->address, SLICE_ARG(lacking), name);
        }
    }
    return TW_OK;
}

/* ---- Labels ---- */

/* One that is read anyway, or else one that costs no read. */
static tw_status find_label(scanned *s, bool is_asked_for, tw_error *error)
{
    projection *p = &s->projection;
    for (size_t i = 0; s->label < 0 && i < p->source->shown.fields; i++) {
        const source_field *f = &BUFFER_ITEMS(p->source->fields, source_field)[i];
        bool has_names = f->field->kind == TW_KIND_TEXT && (is_asked_for || f->field->classes.size);
        bool in_file = p->source->table->has_cells && !f->joined && !f->field->is_inline;
        if (!field_is_label(f->field) || in_file || !(field_is_integer(f->field) || has_names)) {
            continue;
        }
        if (f->joined || f->field->is_inline || is_asked_for) {
            TRY(projection_add_all(p, (const char *const[]){f->field->name, NULL}, error));
        }
        s->label = schema_find(&p->schema, slice_of(f->field->name));
    }
    if (is_asked_for && s->label < 0) {
        return fail(error, TW_INVALID, "%s: `classes` needs a field \"label\" or \"cls\"",
                    p->source->table->address);
    }
    return TW_OK;
}

static tw_status open_labels(scanned *s, const char *const *given, tw_error *error)
{
    TRY(find_label(s, given, error));
    if (s->label < 0) {
        return TW_OK;
    }
    const field *f = schema_field(&s->projection.schema, (unsigned)s->label);
    if (!given) {
        return class_list_open(s->classes, f->classes, false, error);
    }
    TRY(class_list_take(s->classes, given, error));
    for (slice rest = f->classes; f->kind == TW_KIND_NUMBER && rest.size > 0;) {
        int64_t label = -1;
        class_list_find(s->classes, text_cut(&rest, '\0'), &label, NULL);
        buffer_append(&s->relabelled, &label, sizeof label);
    }
    return s->relabelled.failed ? fail_memory(error) : TW_OK;
}

tw_status scanned_label(const scanned *s, slice value, int64_t *label, tw_error *error)
{
    const field *f = schema_field(&s->projection.schema, (unsigned)s->label);
    *label = -1;
    if (!value.data) {
        return TW_OK;
    }
    if (f->kind == TW_KIND_TEXT) {
        return value.size > 0 ? class_list_find(s->classes, value, label, error) : TW_OK;
    }
    int64_t own = *label = field_integer(f, value.data);
    if (own < 0 || s->relabelled.size == 0) {
        return TW_OK;
    }
    if ((uint64_t)own >= BUFFER_COUNT(s->relabelled, int64_t)) {
        return fail(error, TW_INVALID, "its label %" PRId64 " is none of the dataset's classes",
                    own);
    }
    *label = BUFFER_ITEMS(s->relabelled, int64_t)[own];
    slice name = {0};
    for (slice rest = f->classes; *label < 0 && own-- >= 0;) {
        name = text_cut(&rest, '\0');
    }
    return *label < 0 ? class_list_find(s->classes, name, label, error) : TW_OK;
}

/* ---- The whole ---- */

static tw_status describe_samples(feed *f, tw_error *error)
{
    const projection *p = &f->scanned->projection;
    tw_source *source = p->source;
    const scan_table *t = source->table;
    uint64_t bytes = 0;
    for (unsigned i = 0; i < schema_count(&p->schema); i++) {
        bytes += MIN(schema_field(&p->schema, i)->bytes / t->rows, GIB) + 1;
    }
    f->samples =
        (samples){.dataset = t->dataset,
                  .source = source,
                  .context = p,
                  .format = t->format->is_one_per_file ? &whole_files_format : &cells_format,
                  .count = source->count,
                  .bytes = MIN(bytes, INT64_MAX / source->count) * source->count,
                  .columns = schema_count(&f->decoding.input),
                  .layout_digest = source->digest};
    f->samples.slicer.joins = true;
    return t->has_cells ? samples_prepare_slicer(&f->samples, error) : TW_OK;
}

tw_status scanned_open(feed *f, const tw_loader_options *options, const char *const *decoded,
                       tw_error *error)
{
    tw_source *source = options->source;
    scan_table *t = source->table;
    if (options->glob) {
        return fail(error, TW_INVALID,
                    "a source has its files already; give the pattern to the scan");
    }
    if (source->count == 0) {
        return fail(error, TW_INVALID, "%s: this part of the dataset has no samples", t->address);
    }
    scanned *s = f->scanned = malloc(sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    *s = (scanned){{source_retain(source)}, -1, -1, &f->classes};
    TRY(table_enter(t, error));
    TRY(table_use_cache(t, options->cache_dir, options->cache_bytes, error));
    dataset_add_stats(t->dataset, &s->counted);
    projection *p = &s->projection;
    TRY(choose_fields(f, options, decoded, error));
    TRY(check_files_have_fields(p, error));
    TRY(open_labels(s, options->classes, error));
    if (!t->has_cells && schema_find(&t->schema, slice_of(KEY_FIELD)) >= 0) {
        TRY(projection_add_all(p, (const char *const[]){KEY_FIELD, NULL}, error));
        s->key = schema_find(&p->schema, slice_of(KEY_FIELD));
    }
    for (decoder *d = f->decoding.decoders; d < f->decoding.decoders + f->decoding.count; d++) {
        d->skips_damaged |= t->options.skip_corrupt;
        if (d->ops->take_field) {
            TRY(d->ops->take_field(d, source, schema_field(&p->schema, d->column), error));
        }
    }
    f->has_labels = s->label >= 0;
    return describe_samples(f, error);
}

void scanned_close(scanned *s)
{
    if (s) {
        stretch_free(&s->stretch);
        buffer_free(&s->parked);
        buffer_free(&s->relabelled);
        projection_close(&s->projection);
        free(s);
    }
}
