#include "feed/formats/classes.h"

#include "base/text.h"

#include <ctype.h>

/* Like "train", "val2017" or "shard-0003". A shard needs its number, as "part" can be a class. */
static bool is_split_or_shard(slice folder)
{
    slice word = {folder.data, 0};
    while (word.size < folder.size && isalpha((uint8_t)folder.data[word.size])) {
        word.size++;
    }
    bool numbered = folder.size > 0 && isdigit((uint8_t)folder.data[folder.size - 1]);
    return (name_is_among(word, slice_of("train;training;val;valid;validation;test;testing")) &&
            (numbered || word.size == folder.size)) ||
           (name_is_among(word, slice_of("shard;part;chunk")) && numbered);
}

static bool all_are_splits_or_shards(const labels *l)
{
    for (uint32_t i = 0; i < l->folders; i++) {
        if (!is_split_or_shard(slice_of(labels_name(l, i)))) {
            return false;
        }
    }
    return true;
}

/* How many classes come before the folder in name order. */
static uint32_t place_among_classes(const labels *l, const char *folder)
{
    uint32_t low = 0;
    for (uint32_t high = l->folders; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (strcmp(labels_name(l, middle), folder) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* A folder after the last class changes no number, so a glob may leave that out in silence. */
static void note_empty_classes(const labels *l, slice folders, bool has_glob, notes *n)
{
    while (folders.size > 0) {
        slice folder = text_cut(&folders, '\0');
        const char *next = labels_name(l, place_among_classes(l, folder.data));
        if (next ? !slice_is(folder, next) : !has_glob) {
            note_add(&n->of[NOTE_EMPTY_CLASS], 1, folder);
        }
    }
}

/* Numbers that rise from 1, or are identifiers, surprise nobody. "10" before "2" does, and so does
 * a gap after "0". */
static void note_numbered_classes(const labels *l, notes *n)
{
    tally differing = {0};
    bool surprising = false;
    uint64_t previous = 0;
    for (uint32_t i = 0; i < l->folders; i++) {
        slice folder = slice_of(labels_name(l, i));
        uint64_t number = 0;
        if (!text_number(folder, &number)) {
            return;
        }
        surprising |= number < previous || (i > 0 && previous == i - 1 && number != i);
        note_add(&differing, number != i, folder);
        previous = number;
    }
    if (surprising) {
        n->of[NOTE_NUMBERED_CLASS] = differing;
    }
}

/* Whether the first and the last object lie in different folders of the second level. */
tw_status classes_have_subfolders(const dataset *d, bool *found, tw_error *error)
{
    char texts[2][TW_KEY_BYTES];
    slice folders[2];
    for (size_t i = 0; i < 2; i++) {
        slice name;
        TRY(name_of_object(d, i * (d->count - 1), texts[i], &name, error));
        text_cut(&name, '/');
        folders[i] = name_folder(name);
    }
    *found = folders[0].size > 0 && folders[1].size > 0 && !slice_equal(folders[0], folders[1]);
    return TW_OK;
}

tw_status classes_review(samples *s, bool expects_labels, slice unused_folders, tw_error *error)
{
    const labels *l = &s->labels;
    notes *n = &s->notes;
    bool are_classes = !all_are_splits_or_shards(l);
    bool misleading = !are_classes;
    if (l->folders == 1 && (expects_labels || !are_classes)) {
        TRY(classes_have_subfolders(s->dataset, &misleading, error));
    }
    /* Samples with fields often lie in shards' folders, and bring their own targets. */
    if (misleading && s->fields.count == 0) {
        note_add(&n->of[NOTE_NOT_A_CLASS], l->folders, slice_of(labels_name(l, 0)));
    }
    if (are_classes) {
        note_empty_classes(l, unused_folders, s->dataset->patterns.size > 0, n);
        note_numbered_classes(l, n);
    }
    const label_run *runs = BUFFER_ITEMS(l->runs, label_run);
    for (size_t i = 0; i + 1 < BUFFER_COUNT(l->runs, label_run); i++) {
        if (runs[i].label == LABEL_NO_FOLDER) {
            note_object(&n->of[NOTE_NO_FOLDER], runs[i + 1].first - runs[i].first, s->dataset,
                        runs[i].first);
        }
    }
    return TW_OK;
}
