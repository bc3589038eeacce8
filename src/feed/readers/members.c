#include "feed/readers/members.h"

#include "base/crc32c.h"
#include "base/member_name.h"
#include "base/text.h"
#include "base/warning.h"
#include "feed/formats/fields.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#define MEMBERS_MAX (UINT32_MAX / 4)
#define LABEL_MAX_BYTES 64
#define LEFT_OUT UINT32_MAX

/* More endings than this show that the dots are part of the stems, as in "cat.0.jpg". */
#define ENDINGS_USUAL_MAX 256

#define DOCUMENT_ENDINGS "md;txt;pdf;html;csv;tsv;xlsx;json;jsonl;yaml;yml;xml;py;ipynb"
#define DOCUMENTS_MAX 8
#define NOTE_NAMES "README;README.md;README.txt;LICENSE;LICENSE.md;LICENSE.txt"

static size_t member_count(const member_list *list)
{
    return BUFFER_COUNT(list->members, archive_member);
}

static slice name_of(const member_list *list, const archive_member *m)
{
    return (slice){list->names.data + m->name_start, m->name_size};
}

static slice ending_of(const member_list *list, const archive_member *m)
{
    return slice_from(name_of(list, m), m->stem_size + 1);
}

bool member_may_be_label(slice name, uint64_t size)
{
    return size <= LABEL_MAX_BYTES && name_is_among(name_extension(name), slice_of("cls;label"));
}

bool member_parse_label(slice text, int64_t *number)
{
    return fields_parse_label(text, number, NULL) == TW_OK;
}

/* ---- The hash table, whose keys are the members' stems. Before grouping, a stem is a name. ----
 */

static bool reset_slots(member_list *list, size_t members)
{
    size_t size = sizeof(uint32_t) << (66 - __builtin_clzll(members | 1));
    buffer_clear(&list->slots);
    void *slots = buffer_extend(&list->slots, size);
    return slots && memset(slots, 0, size);
}

static uint32_t *slot_of(const member_list *list, slice stem)
{
    uint32_t *slots = BUFFER_ITEMS(list->slots, uint32_t);
    size_t mask = BUFFER_COUNT(list->slots, uint32_t) - 1;
    size_t at = mix64(crc32c(stem.data, stem.size)) & mask;
    while (slots[at] && !slice_equal(members_stem(list, members_at(list, slots[at] - 1)), stem)) {
        at = (at + 1) & mask;
    }
    return &slots[at];
}

/* ---- Adding ---- */

void members_leave_out(member_list *list, slice name, const char *cause)
{
    if (!name_is_from_tool(name) && list->left_out++ == 0) {
        char text[TW_KEY_BYTES / 4];
        error_set(&list->first_left_out, TW_OK, "\"%s\", %s",
                  text_printable(name, text, sizeof text), cause);
    }
}

/* WebDataset keeps notes on a shard under names like "__meta__". */
static bool is_metadata(slice name)
{
    slice first = text_cut(&name, '/');
    return first.size >= 4 && slice_starts_with(first, slice_of("__")) &&
           slice_ends_with(first, slice_of("__"));
}

static tw_status store(member_list *list, slice name, archive_member m, tw_error *error)
{
    if (member_count(list) == MEMBERS_MAX || name.size >= TW_KEY_BYTES) {
        return fail(error, TW_CORRUPT,
                    "an archive has at most %u members, with names of at most %d bytes",
                    MEMBERS_MAX, TW_KEY_BYTES - 1);
    }
    m.name_start = list->names.size;
    m.name_size = m.stem_size = (uint32_t)name.size;
    buffer_add(&list->names, name);
    buffer_append(&list->members, &m, sizeof m);
    return list->names.failed || list->members.failed ? fail_memory(error) : TW_OK;
}

tw_status members_add(member_list *list, slice name, archive_member m, tw_error *error)
{
    name = member_name_trim(name);
    slice last = name_last_part(name);
    bool is_junk = name_is_junk(name);
    bool is_note = is_metadata(name) || name_is_among(last, slice_of(NOTE_NAMES));
    slice ending = name_extension(name);
    bool has_ending = ending.size > 0;
    if (is_junk && name_is_among(ending, slice_of(MEDIA_EXTENSIONS ";npy;txt;cls"))) {
        members_leave_out(list, name, "which is hidden");
    } else if (!is_junk && !is_note && !has_ending) {
        members_leave_out(list, name, "whose name has no ending to name a field");
    }
    /* What is left out is kept all the same, as a hard link may lead to it. */
    m.field = is_junk || is_note || !has_ending ? LEFT_OUT : 0;
    return store(list, name, m, error);
}

tw_status members_add_link(member_list *list, slice name, slice target, tw_error *error)
{
    size_t count = member_count(list);
    if (BUFFER_COUNT(list->slots, uint32_t) <= 2 * count) {
        if (!reset_slots(list, count)) {
            return fail_memory(error);
        }
        list->hashed = 0;
    }
    for (; list->hashed < count; list->hashed++) {
        *slot_of(list, name_of(list, members_at(list, list->hashed))) = (uint32_t)list->hashed + 1;
    }
    uint32_t found = *slot_of(list, member_name_trim(target));
    if (!found) {
        members_leave_out(list, name, "a hard link to a file that is not in the archive");
        return TW_OK;
    }
    return members_add(list, name, *members_at(list, found - 1), error);
}

/* ---- Stems and fields ---- */

/* How a field is used. */
typedef struct field_use {
    char name[NAME_MAX + 1];
    uint64_t members;
    uint64_t numbers;
    bool is_shared; /* some sample has it and another field */
    int number;     /* in the schema, or -1 */
} field_use;

static void split_at_last_dots(member_list *list)
{
    for (size_t i = 0; i < member_count(list); i++) {
        archive_member *m = members_at(list, i);
        if (m->field != LEFT_OUT) {
            m->stem_size = m->name_size - 1 - (uint32_t)name_extension(name_of(list, m)).size;
            *slot_of(list, members_stem(list, m)) = (uint32_t)i + 1;
        }
    }
    /* "a.seg.png" is a field of "a" if there is an "a.jpg". Stems change only after the look-ups.
     */
    for (size_t i = 0; i < member_count(list); i++) {
        archive_member *m = members_at(list, i);
        slice stem = name_stem(name_of(list, m));
        m->next = m->field != LEFT_OUT && *slot_of(list, stem) ? (uint32_t)stem.size : m->stem_size;
    }
    for (size_t i = 0; i < member_count(list); i++) {
        members_at(list, i)->stem_size = members_at(list, i)->next;
    }
}

/* Sets each member's `field` to its place in `uses`, unless there are more than `most`. */
static bool number_fields(member_list *list, buffer *uses, size_t most)
{
    buffer_clear(uses);
    for (size_t i = 0; i < member_count(list); i++) {
        archive_member *m = members_at(list, i);
        if (m->field == LEFT_OUT) {
            continue;
        }
        slice ending = ending_of(list, m);
        ending.size = strnlen(ending.data, MIN(ending.size, NAME_MAX));
        size_t count = BUFFER_COUNT(*uses, field_use);
        for (m->field = 0; m->field < count; m->field++) {
            if (text_matches(ending, BUFFER_ITEMS(*uses, field_use)[m->field].name)) {
                break;
            }
        }
        if (m->field == count) {
            field_use *added = count < most ? BUFFER_PUSH(uses, field_use) : NULL;
            if (!added) {
                return false;
            }
            *added = (field_use){.number = -1};
            for (size_t k = 0; k < ending.size; k++) {
                char c = ending.data[k];
                added->name[k] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
            }
        }
        BUFFER_ITEMS(*uses, field_use)[m->field].members++;
        BUFFER_ITEMS(*uses, field_use)[m->field].numbers += m->is_number;
    }
    return true;
}

static tw_status find_fields(member_list *list, buffer *uses, tw_error *error)
{
    if (list->splits_at_first_dot) {
        for (size_t i = 0; i < member_count(list); i++) {
            archive_member *m = members_at(list, i);
            m->stem_size = (uint32_t)name_stem(name_of(list, m)).size;
        }
        if (number_fields(list, uses, ENDINGS_USUAL_MAX)) {
            return TW_OK;
        }
    }
    if (!reset_slots(list, member_count(list))) {
        return fail_memory(error);
    }
    split_at_last_dots(list);
    if (number_fields(list, uses, SCHEMA_FIELDS_MAX / 2)) {
        return TW_OK;
    }
    return uses->failed ? fail_memory(error)
                        : fail(error, TW_CORRUPT,
                               "its members' names have over %d endings, and each is a field",
                               SCHEMA_FIELDS_MAX / 2);
}

/* ---- Samples ---- */

/* Appends a member to the sample that starts with `first`, unless that has its field already. */
static bool join_sample(member_list *list, archive_member *first, uint32_t number, field_use *uses)
{
    uint32_t wanted = members_at(list, number)->field;
    archive_member *last = first;
    while (last->field != wanted && last->next) {
        last = members_next(list, last);
    }
    if (last->field == wanted) {
        return false;
    }
    last->next = number + 1;
    uses[first->field].is_shared = uses[wanted].is_shared = true;
    return true;
}

static tw_status form_samples(member_list *list, field_use *uses, tw_error *error)
{
    if (!reset_slots(list, member_count(list))) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; i < member_count(list); i++) {
        archive_member *m = members_at(list, i);
        m->next = 0;
        if (m->field == LEFT_OUT) {
            continue;
        }
        uint32_t *slot = slot_of(list, members_stem(list, m));
        if (!*slot || !join_sample(list, members_at(list, *slot - 1), i, uses)) {
            *slot = i + 1;
            buffer_append(&list->samples, &i, sizeof i);
        }
    }
    return list->samples.failed ? fail_memory(error) : TW_OK;
}

static bool is_media(const field_use *use)
{
    const char *dot = strrchr(use->name, '.');
    return name_is_among(slice_of(dot ? dot + 1 : use->name), slice_of(MEDIA_EXTENSIONS));
}

/* A few notes and tables among images or recordings are no samples. */
static void drop_documents(member_list *list, field_use *uses, size_t count)
{
    bool has_media = false;
    for (size_t i = 0; i < count; i++) {
        has_media |= is_media(&uses[i]);
    }
    uint32_t *samples = BUFFER_ITEMS(list->samples, uint32_t);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(list->samples, uint32_t); i++) {
        const archive_member *m = members_first(list, i);
        const field_use *use = &uses[m->field];
        if (has_media && !use->is_shared && use->members <= DOCUMENTS_MAX &&
            name_is_among(slice_of(use->name), slice_of(DOCUMENT_ENDINGS))) {
            members_leave_out(list, name_of(list, m), "which belongs to no sample");
        } else {
            samples[kept++] = samples[i];
        }
    }
    list->samples.size = kept * sizeof *samples;
}

/* Turns the members' fields into the schema's numbers. */
static tw_status add_fields(member_list *list, field_use *uses, tw_error *error)
{
    schema *fields = &list->index->schema;
    for (size_t i = 0; i < BUFFER_COUNT(list->samples, uint32_t); i++) {
        for (archive_member *m = members_first(list, i); m; m = members_next(list, m)) {
            field_use *use = &uses[m->field];
            if (use->number < 0) {
                field f = {use->name, TW_KIND_BYTES};
                if (use->numbers > 0 && name_is_among(slice_of(f.name), slice_of("cls;label"))) {
                    f = (field){use->name, TW_KIND_NUMBER, {dtype_named("int64")}};
                }
                use->number = (int)schema_count(fields);
                TRY(schema_add(fields, &f, error));
            }
            m->field = (uint32_t)use->number;
        }
    }
    return TW_OK;
}

/* ---- Class folders ---- */

static slice folder_of(const member_list *list, size_t sample)
{
    slice stem = members_stem(list, members_first(list, sample));
    size_t path_size = stem.size - name_last_part(stem).size;
    return name_last_part((slice){stem.data, path_size - (path_size > 0)});
}

static int compare_folders(const void *a, const void *b, void *list)
{
    return slice_compare(folder_of(list, *(const uint32_t *)a),
                         folder_of(list, *(const uint32_t *)b));
}

/* Another archive could lack a class, and so number the rest differently. */
static bool has_class_folders(const member_list *list, const field_use *uses, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (uses[i].number >= 0 && !is_media(&uses[i])) {
            return false;
        }
    }
    bool differ = false;
    for (size_t i = 0; i < BUFFER_COUNT(list->samples, uint32_t); i++) {
        if (folder_of(list, i).size == 0) {
            return false;
        }
        differ |= !slice_equal(folder_of(list, i), folder_of(list, 0));
    }
    return differ && list->request->file->dataset->count == 1;
}

static tw_status number_folders(member_list *list, tw_error *error)
{
    size_t count = BUFFER_COUNT(list->samples, uint32_t);
    buffer_clear(&list->slots);
    uint32_t *order = buffer_extend(&list->slots, count * sizeof *order);
    int64_t *numbers = buffer_extend(&list->labels, count * sizeof *numbers);
    if (!order || !numbers) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; i < count; i++) {
        order[i] = i;
    }
    qsort_r(order, count, sizeof *order, compare_folders, list);
    buffer classes = {0};
    int64_t label = -1;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_folders(&order[i - 1], &order[i], list) != 0) {
            buffer_printf(&classes, "%.*s%c", SLICE_ARG(folder_of(list, order[i])), 0);
            label++;
        }
        numbers[order[i]] = label;
    }
    field f = {"label", TW_KIND_NUMBER, {dtype_named("int64")}, .classes = buffer_slice(&classes)};
    list->label_field = (int)schema_count(&list->index->schema);
    tw_status status =
        classes.failed ? fail_memory(error) : schema_add(&list->index->schema, &f, error);
    buffer_free(&classes);
    return status;
}

static tw_status group(member_list *list, buffer *used, tw_error *error)
{
    TRY(find_fields(list, used, error));
    field_use *uses = BUFFER_ITEMS(*used, field_use);
    size_t count = BUFFER_COUNT(*used, field_use);
    TRY(form_samples(list, uses, error));
    drop_documents(list, uses, count);
    TRY(add_fields(list, uses, error));
    return has_class_folders(list, uses, count) ? number_folders(list, error) : TW_OK;
}

static bool holds_only_tables(const schema *fields)
{
    for (unsigned i = 0; i < schema_count(fields); i++) {
        slice name = slice_of(schema_field(fields, i)->name);
        if (!name_is_among(name, slice_of("csv;tsv;jsonl;ndjson;parquet;arrow"))) {
            return false;
        }
    }
    return schema_count(fields) > 0;
}

static void warn_of_splits(member_list *list)
{
    slice examples[SPLIT_TESTING + 1] = {0};
    slice last = slice_of("");
    for (size_t i = 0; i < BUFFER_COUNT(list->samples, uint32_t); i++) {
        slice stem = members_stem(list, members_first(list, i));
        slice path = {stem.data, stem.size - name_last_part(stem).size};
        if (!slice_equal(path, last)) {
            examples[name_split(path)] = last = path;
        }
    }
    if (examples[SPLIT_TRAINING].data && examples[SPLIT_TESTING].data) {
        warning_add(&list->index->warning,
                    "it has both %.*s and %.*s; `select` the samples whose `key` is in one split",
                    SLICE_ARG(examples[SPLIT_TRAINING]), SLICE_ARG(examples[SPLIT_TESTING]));
    }
}

tw_status members_group(member_list *list, tw_error *error)
{
    buffer uses = {0};
    list->label_field = -1;
    tw_status status = group(list, &uses, error);
    buffer_free(&uses);
    if (list->left_out > 0) {
        buffer_printf(&list->index->warning, "members are left out (%" PRIu64 "%s %s)",
                      list->left_out, list->left_out > 1 ? ", such as" : ":",
                      list->first_left_out.message);
    } else if (status == TW_OK && holds_only_tables(&list->index->schema)) {
        buffer_add_text(&list->index->warning,
                        "each table in it is one sample; unpack it to scan the tables' rows");
    }
    if (status == TW_OK) {
        warn_of_splits(list);
    }
    return status;
}

void members_free(member_list *list)
{
    buffer_free(&list->members);
    buffer_free(&list->names);
    buffer_free(&list->slots);
    buffer_free(&list->samples);
    buffer_free(&list->labels);
}
