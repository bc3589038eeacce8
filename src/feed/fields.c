#include "feed/fields.h"

#include "base/text.h"
#include "feed/names.h"

#include <ctype.h>

#define NO_OBJECT UINT32_MAX

tw_status fields_name(fields *f, const char *const *names, tw_error *error)
{
    for (; names[f->count]; f->count++) {
        const char *name = names[f->count] + (names[f->count][0] == '.');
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

int fields_find(const fields *f, slice name)
{
    slice rest = slice_from(name, name_stem(name).size);
    for (unsigned i = 0; i < f->count && rest.size > 1; i++) {
        if (name_is_among(slice_from(rest, 1), slice_of(f->names[i]))) {
            return (int)i;
        }
    }
    return -1;
}

static tw_status add_sample(fields *f, const dataset *d, const uint32_t *members, uint64_t last,
                            tw_error *error)
{
    for (unsigned i = 0; i < f->count; i++) {
        if (members[i] == NO_OBJECT) {
            error_set(error, TW_NOT_FOUND, "the sample has no field \"%s\" beside this",
                      f->names[i]);
            dataset_name_sample(d, last, error);
            return TW_NOT_FOUND;
        }
    }
    buffer_append(&f->members, members, f->count * sizeof *members);
    return f->members.failed ? fail_memory(error) : TW_OK;
}

tw_status fields_group(fields *f, const dataset *d, tw_error *error)
{
    char names[2][TW_KEY_BYTES];
    uint32_t members[TW_FIELDS_MAX];
    memset(members, 0xff, sizeof members);
    slice stem = {0};
    for (uint32_t i = 0; i < d->count; i++) {
        TRY(keys_get(d->keys, i, names[i % 2], error));
        slice name = slice_of(names[i % 2]);
        if (i > 0 && !slice_equal(name_stem(name), stem)) {
            TRY(add_sample(f, d, members, i - 1, error));
            memset(members, 0xff, sizeof members);
        }
        stem = name_stem(name);
        int found = fields_find(f, name);
        if (found >= 0 && members[found] == NO_OBJECT) {
            members[found] = i;
        }
    }
    return add_sample(f, d, members, d->count - 1, error);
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
