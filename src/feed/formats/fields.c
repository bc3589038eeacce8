/* A family is the objects whose names agree up to the first dot of the last part. They are
 * neighbours in key order. The family's plain stem ends at that dot, as in WebDataset; its dotted
 * stems end at a later one, before the longest ending that is a field.
 *
 * A dotted stem with all the fields is a sample, unless the plain stem is one too: "a.seg.png" may
 * then be a field of "a". A label of its own still shows it to be a sample. */
#include "feed/formats/fields.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

#define NO_OBJECT UINT64_MAX

tw_status fields_name(field_set *f, const char *const *names, tw_error *error)
{
    for (; *names; names++, f->count++) {
        const char *name = *names + (**names == '.');
        if (f->count == TW_FIELDS_MAX || !name[0] || strchr(name, '/')) {
            return fail(error, TW_INVALID,
                        "fields are up to %d extensions, like \"jpg\" or \"cls\"", TW_FIELDS_MAX);
        }
        for (unsigned i = 0; i < f->count; i++) {
            if (text_matches(slice_of(name), f->names[i])) {
                return fail(error, TW_INVALID, "the field \"%s\" is named twice", name);
            }
        }
        f->names[f->count] = name;
        if (text_matches(slice_of(name), "cls")) {
            f->labelled = true;
            f->label = f->count;
        }
    }
    return TW_OK;
}

static int find_ending(const field_set *f, slice ending)
{
    for (unsigned i = 0; i < f->count && ending.size > 0; i++) {
        if (name_is_among(ending, slice_of(f->names[i]))) {
            return (int)i;
        }
    }
    return -1;
}

int fields_find(const field_set *f, slice name)
{
    slice rest = slice_from(name, name_stem(name).size);
    return rest.size > 0 ? find_ending(f, slice_from(rest, 1)) : -1;
}

/* The field of a dotted stem, or -1. */
static int find_dotted(const field_set *f, slice name, size_t *stem_size)
{
    slice ending = name_last_part(name);
    text_cut(&ending, '.');
    int found = -1;
    while (found < 0 && ending.size > 0) {
        text_cut(&ending, '.');
        found = find_ending(f, ending);
    }
    *stem_size = name.size - ending.size - 1;
    return found;
}

/* With more fields than one, a sample whose image has another ending is an error. */
static bool is_other_image(const field_set *f, slice name)
{
    slice images = slice_of(IMAGE_EXTENSIONS);
    slice choices = slice_of(f->names[0]);
    return f->count - f->label_is_extra == 1 && name_is_among(name_extension(name), images) &&
           name_is_among(text_cut(&choices, ';'), images);
}

bool fields_may_use(const field_set *f, slice name)
{
    return find_dotted(f, name, &(size_t){0}) >= 0 || is_other_image(f, name);
}

/* ---- Grouping ---- */

typedef struct dotted {
    uint64_t object;
    uint32_t field;
    size_t name_start; /* in the family's `names` */
    uint32_t name_size;
    uint32_t stem_size;
} dotted;

typedef struct grouper {
    field_set *fields;
    const dataset *dataset;
    notes *notes;
    tally unnamed_fields; /* dotted names that are probably fields of their plain stem */

    /* The current family. */
    uint64_t plain[TW_FIELDS_MAX];
    uint64_t plain_last; /* object, or NO_OBJECT */
    buffer dotted;
    buffer names;
    tally other_images;
} grouper;

static slice dotted_stem(const grouper *g, const dotted *entry)
{
    return (slice){g->names.data + entry->name_start, entry->stem_size};
}

static slice dotted_name(const grouper *g, const dotted *entry)
{
    return (slice){g->names.data + entry->name_start, entry->name_size};
}

static int compare_dotted(const void *a, const void *b, void *g)
{
    int order = slice_compare(dotted_stem(g, a), dotted_stem(g, b));
    return order ? order : ((const dotted *)a)->object < ((const dotted *)b)->object ? -1 : 1;
}

/* The first field that is missing, or the count. */
static unsigned first_missing(const field_set *f, const uint64_t *members)
{
    unsigned i = 0;
    while (i < f->count && members[i] != NO_OBJECT) {
        i++;
    }
    return i;
}

static void take_member(grouper *g, uint64_t *member, uint64_t object, slice name)
{
    if (*member == NO_OBJECT) {
        *member = object;
    } else {
        note_add(&g->notes->of[NOTE_SECOND_CANDIDATE], 1, name);
    }
}

static bool is_extra(const field_set *f, unsigned column)
{
    return f->label_is_extra && column == f->label;
}

static void add_dotted_stem(grouper *g, const dotted *entries, size_t count)
{
    field_set *f = g->fields;
    uint64_t members[TW_FIELDS_MAX];
    memset(members, 0xff, sizeof members);
    for (size_t i = 0; i < count; i++) {
        take_member(g, &members[entries[i].field], entries[i].object, dotted_name(g, &entries[i]));
    }
    bool has_plain = g->plain_last != NO_OBJECT;
    bool complete = first_missing(f, members) == f->count;
    if (complete && (!has_plain || (f->labelled && f->count > 1))) {
        buffer_append(&f->members, members, f->count * sizeof *members);
        f->has_dotted_stems = true;
    } else if (count > 1 || !is_extra(f, entries->field)) {
        slice name = dotted_name(g, entries);
        bool has_word = isalpha((uint8_t)name.data[name_stem(name).size + 1]);
        bool is_field = has_plain && has_word && !complete && !f->are_implied;
        note_add(is_field ? &g->unnamed_fields : &g->notes->of[NOTE_DOTTED], count, name);
    }
}

static void add_dotted_stems(grouper *g)
{
    dotted *entries = BUFFER_ITEMS(g->dotted, dotted);
    size_t count = BUFFER_COUNT(g->dotted, dotted);
    qsort_r(entries, count, sizeof *entries, compare_dotted, g);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count &&
               slice_equal(dotted_stem(g, &entries[first]), dotted_stem(g, &entries[end]))) {
            end++;
        }
        add_dotted_stem(g, entries + first, end - first);
    }
}

static int compare_samples(const void *a, const void *b)
{
    return *(const uint64_t *)a < *(const uint64_t *)b ? -1 : 1;
}

static void begin_family(grouper *g)
{
    memset(g->plain, 0xff, sizeof g->plain);
    g->plain_last = NO_OBJECT;
    g->other_images.count = 0;
    buffer_clear(&g->dotted);
    buffer_clear(&g->names);
}

static tw_status end_family(grouper *g, tw_error *error)
{
    field_set *f = g->fields;
    size_t size_before = f->members.size;
    if (g->dotted.failed || g->names.failed) {
        return fail_memory(error);
    }
    if (g->plain_last != NO_OBJECT) {
        unsigned missing = first_missing(f, g->plain);
        if (missing < f->count) {
            error_set(error, TW_NOT_FOUND, "the sample has no field \"%s\" beside this",
                      f->names[missing]);
            return dataset_blame(g->dataset, g->plain_last, TW_NOT_FOUND, error);
        }
        buffer_append(&f->members, g->plain, f->count * sizeof *g->plain);
    }
    if (g->dotted.size > 0) {
        add_dotted_stems(g);
    }
    /* Samples are in the key order of their first fields, which is not that of their stems. */
    size_t sample_bytes = f->count * sizeof *g->plain;
    if (f->members.size > size_before + sample_bytes) {
        qsort(f->members.data + size_before, (f->members.size - size_before) / sample_bytes,
              sample_bytes, compare_samples);
    }
    if (g->other_images.count > 0 && f->members.size == size_before) {
        note_add(&g->notes->of[NOTE_OTHER_ENDING], g->other_images.count,
                 slice_of(g->other_images.example));
    }
    begin_family(g);
    return f->members.failed ? fail_memory(error) : TW_OK;
}

static void add_to_family(grouper *g, uint64_t object, slice name, slice stem)
{
    const field_set *f = g->fields;
    int found = find_ending(f, slice_from(name, MIN(stem.size + 1, name.size)));
    if (found >= 0) {
        take_member(g, &g->plain[found], object, name);
        g->plain_last = is_extra(f, (unsigned)found) ? g->plain_last : object;
        return;
    }
    size_t stem_size = 0;
    found = find_dotted(f, name, &stem_size);
    if (found < 0) {
        note_add(&g->other_images, is_other_image(f, name), name);
        return;
    }
    dotted entry = {object, (uint32_t)found, g->names.size, (uint32_t)name.size,
                    (uint32_t)stem_size};
    buffer_append(&g->dotted, &entry, sizeof entry);
    buffer_add(&g->names, name);
}

static tw_status group(grouper *g, tw_error *error)
{
    const dataset *d = g->dataset;
    char texts[2][TW_KEY_BYTES];
    slice family = {"", 0};
    begin_family(g);
    for (uint64_t i = 0; i < d->count; i++) {
        slice name;
        TRY(name_of_object(d, i, texts[i % 2], &name, error));
        slice stem = name_stem(name);
        if (!slice_equal(stem, family)) {
            TRY(end_family(g, error));
        }
        family = stem;
        add_to_family(g, i, name, stem);
    }
    return end_family(g, error);
}

tw_status fields_group(field_set *f, dataset *d, notes *n, tw_error *error)
{
    grouper g = {f, d, n};
    tw_status status = group(&g, error);
    buffer_free(&g.dotted);
    buffer_free(&g.names);
    TRY(status);
    if (f->members.size == 0) {
        error_set(error, TW_NOT_FOUND,
                  "no sample here has all the fields; they are endings, like \"jpg\"");
        return dataset_blame(d, 0, TW_NOT_FOUND, error);
    }
    /* What the samples have throughout is a field that was not asked for. */
    if (g.unnamed_fields.count % fields_samples(f) != 0) {
        note_add(&n->of[NOTE_DOTTED], g.unnamed_fields.count, slice_of(g.unnamed_fields.example));
    }
    if (f->has_dotted_stems && !f->are_implied) {
        dataset_count_extras(d);
    }
    return TW_OK;
}

tw_status fields_parse_label(slice text, int64_t *label, tw_error *error)
{
    text_skip(&text, "\xef\xbb\xbf");
    while (text.size > 0 && isspace((uint8_t)text.data[text.size - 1])) {
        text.size--;
    }
    text = text_trim(text);
    bool negative = text_skip(&text, "-");
    uint64_t number = 0;
    if (!text_number(text, &number) || number > INT64_MAX) {
        return fail(error, TW_CORRUPT, "a label must be a whole number in decimal");
    }
    *label = negative ? -(int64_t)number : (int64_t)number;
    return TW_OK;
}
