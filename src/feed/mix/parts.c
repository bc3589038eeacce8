#include "feed/mix/parts.h"

#include "base/memory.h"
#include "feed/open.h"
#include "feed/scanned.h"

#include <stdlib.h>

static const schema *columns_of(const mix_part *input)
{
    const decoding *all = &input->loader->feed.decoding;
    return all->makes_batches ? &all->output : &all->input;
}

static bool is_in_all(const weights *w, const char *name)
{
    size_t i = 0;
    while (i < w->count && source_find_field(w->sources[i].source, slice_of(name))) {
        i++;
    }
    return i == w->count;
}

/* Whether some decoder names no field, and so finds one in each source. */
static bool finds_field(const tw_loader_options *o)
{
    const decoder_ops *chosen = NULL;
    decoder_choose(o, &chosen, NULL); /* each source's loader reports a clash */
    return chosen || (o->decodings && *o->decodings && !(*o->decodings)->field);
}

static void close_loaders(mix_parts *m)
{
    for (mix_part *input = m->parts; input && input < m->parts + m->weights.count; input++) {
        tw_batch_release(input->batch);
        if (input->loader) {
            samples_loader.close(input->loader);
        }
        free(input->columns);
        *input = (mix_part){0};
    }
}

/* The sources share the memory budget equally, so that their orders do not depend on the weights.
 */
static tw_status open_loaders(mix_parts *m, loader_request common, tw_error *error)
{
    uint64_t budget = common.transfer.memory_budget_bytes;
    budget = (budget ? budget : memory_default_budget_bytes()) / m->weights.count;
    common.transfer.memory_budget_bytes = MAX(budget, BUDGET_MIN_BYTES);
    common.options.mix = NULL;
    common.options.drop_last = false;
    for (size_t i = 0; i < m->weights.count; i++) {
        loader_request request = common;
        request.options.source = m->weights.sources[i].source;
        request.options.seed = m->weights.sources[i].seed;
        void *loader = NULL;
        tw_status status = samples_loader.open(&request, &loader, error);
        m->parts[i].loader = loader;
        TRY(weights_blame(&m->weights, i, status, error));
    }
    return TW_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Lists copies of the names of all sources' classes in order, unless those are alike already. */
static void unite_classes(const mix_parts *m, buffer *names)
{
    bool differ = false;
    for (size_t i = 0; i < m->weights.count; i++) {
        const char *name = NULL;
        for (uint32_t label = 0; label == 0 || name; label++) {
            const char *first = samples_loader.class_name(m->parts->loader, label);
            name = samples_loader.class_name(m->parts[i].loader, label);
            if (label == 0 && !name) {
                buffer_clear(names);
                return;
            }
            differ |= !name != !first || (name && strcmp(name, first) != 0);
            buffer_append(names, (const void *)&name, name ? sizeof name : 0);
        }
    }
    const char **all = BUFFER_ITEMS(*names, const char *);
    size_t count = differ ? BUFFER_COUNT(*names, const char *) : 0;
    qsort((void *)all, count, sizeof *all, compare_names);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || strcmp(all[i], all[kept - 1]) != 0) {
            all[kept++] = all[i];
        }
    }
    names->size = kept * sizeof *all;
}

/* A label must mean the same in every source. */
static tw_status open_with_classes(mix_parts *m, loader_request request, tw_error *error)
{
    TRY(open_loaders(m, request, error));
    buffer names = {0};
    unite_classes(m, &names);
    tw_status status = TW_OK;
    if (names.size > 0) {
        /* The names are the old loaders', so those are closed last. */
        mix_parts old = {m->weights, m->parts};
        buffer_append(&names, (const void *)&(const char *){NULL}, sizeof(const char *));
        request.options.classes = BUFFER_ITEMS(names, const char *);
        m->parts = calloc(m->weights.count, sizeof *m->parts);
        status = m->parts && !names.failed ? open_loaders(m, request, error) : fail_memory(error);
        close_loaders(&old);
        free(old.parts);
    }
    status = names.failed ? fail_memory(error) : status;
    buffer_free(&names);
    return status;
}

static tw_status open_with_fields(mix_parts *m, loader_request request, tw_error *error)
{
    if (request.options.fields || finds_field(&request.options)) {
        return open_with_classes(m, request, error);
    }
    const tw_source *first = m->weights.sources->source;
    const char **names = (const char **)calloc(first->shown.fields + 1, sizeof *names);
    size_t count = 0;
    for (uint32_t i = 0; names && i < first->shown.fields; i++) {
        const char *name = tw_source_get_field(first, i)->name;
        if (is_in_all(&m->weights, name)) {
            names[count++] = name;
        }
    }
    request.options.fields = names;
    tw_status status = !names      ? fail_memory(error)
                       : count > 0 ? open_with_classes(m, request, error)
                                   : fail(error, TW_INVALID, "the sources have no field in common");
    free((void *)names);
    return status;
}

/* Decoded columns come first, and match whatever their names are. */
static int find_column(const mix_parts *m, size_t source, unsigned column)
{
    const decoding *first = &m->parts->loader->feed.decoding;
    const char *name = schema_field(columns_of(m->parts), column)->name;
    return column < first->count + first->extras
               ? (int)column
               : schema_find(columns_of(&m->parts[source]), slice_of(name));
}

static tw_status add_column(mix_parts *m, unsigned column, tw_error *error)
{
    const field *ours = schema_field(columns_of(m->parts), column);
    for (size_t i = 0; i < m->weights.count; i++) {
        if (find_column(m, i, column) < 0) {
            return TW_OK;
        }
    }
    for (size_t i = 0; i < m->weights.count; i++) {
        unsigned own = (unsigned)find_column(m, i, column);
        const field *theirs = schema_field(columns_of(&m->parts[i]), own);
        char texts[2][ARRAY_TEXT_BYTES];
        if (!field_same_type(ours, theirs) && (ours->type.dtype || theirs->type.dtype)) {
            error_set(error, TW_INVALID,
                      "its field \"%s\" is %s, but that of \"%s\" is %s; leave it out of `fields`",
                      theirs->name, field_type_text(theirs, texts[0]), m->weights.sources->name,
                      field_type_text(ours, texts[1]));
            return weights_blame(&m->weights, i, TW_INVALID, error);
        }
        m->parts[i].columns[schema_count(&m->columns)] = own;
    }
    return schema_add(&m->columns, ours, error);
}

tw_status parts_open(mix_parts *m, const loader_request *request, tw_error *error)
{
    TRY(weights_read(&m->weights, &request->options, error));
    m->parts = calloc(m->weights.count, sizeof *m->parts);
    TRY(m->parts ? open_with_fields(m, *request, error) : fail_memory(error));
    unsigned columns = schema_count(columns_of(m->parts));
    for (size_t i = 0; i < m->weights.count; i++) {
        const feed *f = &m->parts[i].loader->feed;
        if (!(m->parts[i].columns = calloc(columns, sizeof(unsigned)))) {
            return fail_memory(error);
        }
        m->has_labels |= f->has_labels;
        m->has_own_keys |= f->scanned->key >= 0;
        if (samples_warning(&f->samples)) {
            buffer_printf(&m->warning, "%s%s: %s", m->warning.size > 0 ? "; " : "",
                          m->weights.sources[i].name, samples_warning(&f->samples));
            buffer_text(&m->warning);
        }
    }
    for (unsigned column = 0; column < columns; column++) {
        TRY(add_column(m, column, error));
    }
    return m->warning.failed ? fail_memory(error) : TW_OK;
}

void parts_close(mix_parts *m)
{
    close_loaders(m);
    free(m->parts);
    schema_free(&m->columns);
    buffer_free(&m->warning);
    weights_free(&m->weights);
}
