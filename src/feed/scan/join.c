/* A view that adds the fields of a table's rows to its parent's samples.
 *
 * The table is held in memory. Each sample is matched once, when the view is made, so that a
 * missing label shows before training starts. A file's key may be spelled in the table as a whole,
 * from the dataset's folder on, or by its last part, each with or without its ending. */
#include "base/crc32c.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "feed/formats/names.h"
#include "feed/scan/classes.h"
#include "feed/scan/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define STEP 4096
#define TABLE_ROWS_MAX (UINT32_MAX / 4)
#define SPELLINGS 6

typedef struct joiner {
    tw_source *source;
    tw_source *table;
    const char *on;
    const tw_source_options *options;
    joined_table *joined;
    const char *column; /* the table's name for `on` */

    rows *names;     /* that column, as text */
    uint32_t *slots; /* a hash table of its rows, plus 1 */
    uint64_t slot_mask;
    buffer takers; /* for each of its rows, the source's row that matched by a last part, plus 1 */
    uint64_t unmatched;
    uint64_t first_unmatched;
    uint64_t digest;
} joiner;

static void close_join(tw_source *s)
{
    joined_free(s->state);
}

static const view_ops join_ops = {.has_parents_numbers = true, .close = close_join};

/* Whole numbers match by their value: 7 is "7" and "007". */
static slice as_name(const field *f, tw_value value, char text[TW_KEY_BYTES])
{
    slice name = {value.data, MIN(value.size, TW_KEY_BYTES - 1)};
    if (value.data && f && f->kind == TW_KIND_NUMBER) {
        return (slice){
            text, (size_t)snprintf(text, TW_KEY_BYTES, "%" PRId64, field_integer(f, value.data))};
    }
    name = value.data ? text_trim(name) : (slice){"", 0};
    for (size_t i = 0; i < name.size; i++) {
        text[i] = (char)(name.data[i] == '\\' ? '/' : name.data[i]);
    }
    name.data = text;
    text_skip(&name, "./");
    return name;
}

static uint32_t *slot_of(const joiner *j, slice name)
{
    uint64_t at = mix64(crc32c(name.data, name.size)) & j->slot_mask;
    while (j->slots[at] && !slice_equal(rows_value(j->names, 0, j->slots[at] - 1), name)) {
        at = (at + 1) & j->slot_mask;
    }
    return &j->slots[at];
}

static tw_status check_joinable(const field *f, tw_error *error)
{
    char type[ARRAY_TEXT_BYTES];
    if (f->kind != TW_KIND_TEXT && f->kind != TW_KIND_BYTES && !field_is_integer(f)) {
        return fail(error, TW_INVALID, "the field \"%s\" is %s; join on text or on whole numbers",
                    f->name, field_type_text(f, type));
    }
    return TW_OK;
}

typedef tw_status visit_fn(joiner *j, uint64_t sample, const tw_value *values, tw_error *error);

/* Visits the samples in the order of their rows. */
static tw_status read_all(joiner *j, tw_source *s, const char *const *names, size_t width,
                          visit_fn *visit, tw_error *error)
{
    tw_reader *r = NULL;
    TRY(tw_reader_open(s, names, j->options, &r, error));
    reader_set_cache(r, 0);
    if (s->table->options.skip_corrupt) {
        reader_skip_bad_rows(r);
    }
    tw_status status = TW_OK;
    for (uint64_t first = 0; status == TW_OK && first < s->count; first += STEP) {
        uint64_t numbers[STEP];
        size_t count = MIN(STEP, s->count - first);
        for (size_t i = 0; i < count; i++) {
            numbers[i] = source_sample(s, 0, first + i);
        }
        const tw_value *values = NULL;
        status =
            interrupter_check((interrupter){j->options->interrupted, j->options->context}, error);
        status = status == TW_OK ? tw_reader_read(r, numbers, count, &values, error) : status;
        for (size_t i = 0; status == TW_OK && i < count; i++) {
            status = source_blame_sample(s, numbers[i],
                                         visit(j, numbers[i], values + i * width, error), error);
        }
    }
    tw_reader_close(r);
    return status;
}

static tw_status keep_row(joiner *j, uint64_t sample, const tw_value *values, tw_error *error)
{
    rows *kept = j->joined->values;
    char text[TW_KEY_BYTES];
    slice name = {0};
    for (unsigned i = 0, column = 0; i < j->table->shown.fields; i++) {
        const field *f = BUFFER_ITEMS(j->table->fields, source_field)[i].field;
        j->digest = mix64(j->digest + crc32c(values[i].data, values[i].size));
        if (strcmp(f->name, j->column) == 0) {
            name = as_name(f, values[i], text);
        } else if (column++, values[i].data) {
            rows_set(kept, column - 1, (slice){values[i].data, values[i].size});
        }
    }
    rows_set(j->names, 0, name);
    TRY(rows_end(j->names, error));
    TRY(rows_end(kept, error));
    if (kept->count % STEP == 0 && rows_bytes(kept) > memory_default_budget_bytes()) {
        return fail(error, TW_NO_MEMORY, "a joined table is held in memory, and this is too large");
    }
    uint32_t *slot = name.size > 0 ? slot_of(j, name) : &(uint32_t){0};
    if (*slot) {
        return fail(error, TW_INVALID, "an earlier row has the %s \"%.*s\" too", j->column,
                    SLICE_ARG(name));
    }
    *slot = kept->count;
    return TW_OK;
}

static tw_status read_table(joiner *j, tw_error *error)
{
    tw_reader *probe = NULL;
    TRY(tw_reader_open(j->table, (const char *const[]){j->column, NULL}, NULL, &probe, error));
    tw_reader_close(probe);
    const source_field *on = source_find_field(j->table, slice_of(j->column));
    if (!on || j->table->count > TABLE_ROWS_MAX) {
        return fail(error, TW_INVALID, "a joined table has up to %u rows, and a field \"%s\"",
                    TABLE_ROWS_MAX, j->column);
    }
    TRY(check_joinable(on->field, error));
    j->slot_mask = UINT64_MAX >> __builtin_clzll(2 * j->table->count + 1);
    j->slots = calloc(j->slot_mask + 1, sizeof *j->slots);
    j->names = rows_new(1);
    j->joined->values = rows_new(j->table->shown.fields - 1);
    if (!j->slots || !j->names || !j->joined->values) {
        return fail_memory(error);
    }
    return read_all(j, j->table, NULL, j->table->shown.fields, keep_row, error);
}

static tw_status describe_fields(joiner *j, tw_error *error)
{
    for (unsigned i = 0; i < j->table->shown.fields; i++) {
        field f = *BUFFER_ITEMS(j->table->fields, source_field)[i].field;
        if (strcmp(f.name, j->column) == 0) {
            continue;
        }
        f.is_inline = false;
        f.bytes = f.bytes / MAX(j->table->table->rows, 1) * j->source->table->rows;
        TRY(joined_add_field(j->joined, f, error));
    }
    return TW_OK;
}

static slice without_ending(slice name)
{
    size_t size = name_extension(name).size;
    return (slice){name.data, name.size - (size > 0 ? size + 1 : 0)};
}

static uint32_t find(const joiner *j, slice name)
{
    uint32_t match = *slot_of(j, name);
    uint64_t number = 0;
    if (!match && text_number(name, &number)) {
        char text[24];
        match = *slot_of(j, (slice){text, (size_t)snprintf(text, sizeof text, "%" PRIu64, number)});
    }
    return match;
}

/* A last part may fit files in two folders, and then the table does not say which it means. */
static tw_status find_key(joiner *j, uint64_t row, slice key, uint32_t *match, tw_error *error)
{
    const scan_table *t = j->source->table;
    slice name =
        t->format->is_one_per_file ? slice_from(key, MIN(t->dataset->base_size, key.size)) : key;
    slice last = name_last_part(name);
    const slice spellings[SPELLINGS] = {name, without_ending(name), key, without_ending(key),
                                        last, without_ending(last)};
    size_t tried = 0;
    while (tried < SPELLINGS && !(*match = find(j, spellings[tried]))) {
        tried++;
    }
    uint64_t *taker = *match ? &BUFFER_ITEMS(j->takers, uint64_t)[*match - 1] : &(uint64_t){0};
    if (*taker && *taker != row + 1) {
        return fail(error, TW_INVALID,
                    "the table's %s \"%.*s\" fits this sample and an earlier one; the names must "
                    "tell the samples apart",
                    j->column, SLICE_ARG(spellings[tried]));
    }
    *taker = row + 1;
    return TW_OK;
}

static tw_status match_sample(joiner *j, uint64_t sample, const tw_value *value, tw_error *error)
{
    const source_field *own = source_find_field(j->source, slice_of(j->on));
    char text[TW_KEY_BYTES];
    slice name = as_name(own ? own->field : NULL, *value, text);
    uint64_t row = 0;
    TRY(source_find_row(j->source, sample, &row, error));
    uint32_t *match = &j->joined->matches[row];
    if (own) {
        *match = find(j, name);
    } else {
        TRY(find_key(j, row, name, match, error));
    }
    if (!*match && j->unmatched++ == 0) {
        j->first_unmatched = sample;
    }
    return TW_OK;
}

static tw_status match_samples(joiner *j, tw_error *error)
{
    const scan_table *t = j->source->table;
    const source_field *own = source_find_field(j->source, slice_of(j->on));
    if (own) {
        TRY(check_joinable(own->field, error));
    }
    j->joined->matches = calloc(t->rows, sizeof *j->joined->matches);
    void *takers = buffer_extend(&j->takers, j->table->count * sizeof(uint64_t));
    if (!j->joined->matches || !takers) {
        return fail_memory(error);
    }
    memset(takers, 0, j->takers.size);
    TRY(read_all(j, j->source, (const char *const[]){own ? j->on : KEY_FIELD, NULL}, 1,
                 match_sample, error));
    if (j->unmatched == 0 || (t->options.skip_corrupt && j->unmatched < j->source->count)) {
        return TW_OK;
    }
    error_set(error, TW_INVALID,
              "no row of %s has this sample's %s as its \"%s\", and so it is with %" PRIu64
              " of the %" PRIu64 " samples; scan with on_error=\"skip\" to leave those out",
              j->table->table->address, own ? j->on : "name", j->column, j->unmatched,
              j->source->count);
    return source_blame_sample(j->source, j->first_unmatched, TW_INVALID, error);
}

static tw_status match(joiner *j, tw_error *error)
{
    TRY(read_table(j, error));
    TRY(describe_fields(j, error));
    return match_samples(j, error);
}

/* A spreadsheet's heading may be in another letter case, as long as only one fits. */
static const char *find_column(const tw_source *table, const char *on)
{
    const char *found = on;
    unsigned fits = 0;
    for (uint32_t i = 0; i < table->shown.fields; i++) {
        const char *name = tw_source_get_field(table, i)->name;
        if (strcasecmp(name, on) == 0) {
            found = name;
            fits++;
        }
    }
    return fits == 1 ? found : on;
}

tw_status tw_source_join(tw_source *s, tw_source *table, const char *on,
                         const tw_source_options *given, tw_source **result, tw_error *error)
{
    tw_source_options options;
    TRY(options_read(&options, given, error));
    if (s->ops->is_last || table->ops->is_last) {
        return fail(error, TW_INVALID, "a weighted source cannot be joined; give the weights last");
    }
    joiner j = {s, table, on, &options, calloc(1, sizeof(joined_table)), find_column(table, on)};
    if (!j.joined) {
        return fail_memory(error);
    }
    tw_status status = match(&j, error);
    rows_release(j.names);
    free(j.slots);
    buffer_free(&j.takers);
    if (status != TW_OK) {
        joined_free(j.joined);
        return status;
    }
    TRY(source_derive(s, &join_ops, j.joined, s->count, j.digest, result, error));
    status = source_add_fields(*result, &j.joined->schema, j.joined, error);
    if (status != TW_OK) {
        tw_source_close(*result);
        *result = NULL;
    }
    return status;
}
