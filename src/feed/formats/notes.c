#include "feed/formats/notes.h"

#include "base/text.h"

#include <inttypes.h>

static const struct {
    const char *what;
    const char *advice;
} wordings[NOTE_KINDS] = {
    [NOTE_OTHER_ENDING] = {"Files with other endings are left out",
                           "convert or rename them, or choose the samples with a glob"},
    [NOTE_HIDDEN] = {"Hidden files are left out", "rename those that are samples"},
    [NOTE_JUNK] = {"Hidden and junk files are taken as samples", "choose the samples with a glob"},
    [NOTE_SECOND_CANDIDATE] = {"Files are left out because their sample has that field already",
                               "give each ending a field of its own, or choose one with a glob"},
    [NOTE_DOTTED] = {"Files with several dots in their names are left out",
                     "they lack a field, or pass for a field of the name before the first dot"},
    [NOTE_UNREAD_LABELS] = {"Labels are folder numbers, and .cls files are not read",
                            "to use those, give each sample one that holds a number, and name "
                            "\"cls\" in `fields` and in any glob"},
    [NOTE_NO_FOLDER] = {"Files outside the class folders have the label -1",
                        "move them, or leave them out with a glob"},
    [NOTE_EMPTY_CLASS] = {"Folders with no selected sample get no class number",
                          "labels can differ from another split's, so compare `classes`"},
    [NOTE_NUMBERED_CLASS] = {"Class folders are named by numbers that are not their labels",
                             "labels follow name order, and `classes[label]` is the folder"},
    [NOTE_NOT_A_CLASS] = {"Labels number folders that look like splits or shards",
                          "if you use labels, open the folder that holds the class folders"},
    [NOTE_FOREIGN_HEADER] = {"Files of another format are cut into samples, header and all",
                             "choose the samples with a glob"},
    [NOTE_MIXED_ENDINGS] = {"Files that end differently from the first are cut into samples too",
                            "narrow the glob if they hold something else"},
    [NOTE_TOO_SHORT] = {"Files that are shorter than one sample are left out",
                        "join them, or choose a smaller shape"},
    [NOTE_TAIL] = {"Files end in bytes that fill no sample and are left out",
                   "check the dtype and the shape"},
    [NOTE_NOT_SPLIT] = {"The only array is taken as one sample",
                        "`split=True` makes its rows the samples"},
    [NOTE_NO_MANIFEST] = {"No manifest could be made", "the dataset will be listed again"},
    [NOTE_OLD_MANIFEST] = {"The manifest was out of date or for other samples, and is replaced",
                           "each dataset and choice of samples needs an address of its own"},
    [NOTE_DAMAGED_MANIFEST] = {"The manifest was damaged, and is replaced", "nothing is lost"},
    [NOTE_RELABELLED] = {"The state was saved while labels were folder numbers, and they come from "
                         ".cls files from here on",
                         "a model that has learned the folder numbers must start again"},
};

void note_add(tally *n, uint64_t count, slice example)
{
    if (n->count == 0) {
        text_printable(example, n->example, sizeof n->example);
    }
    n->count += count;
}

void note_object(tally *n, uint64_t count, const dataset *d, uint64_t example)
{
    char key[TW_KEY_BYTES];
    slice name = SLICE("");
    if (n->count == 0) {
        name_of_object(d, example, key, &name, NULL);
    }
    note_add(n, count, name);
}

void notes_forget_labels(notes *n)
{
    for (size_t kind = NOTE_UNREAD_LABELS; kind < NOTE_KINDS; kind++) {
        n->of[kind].count = 0;
    }
}

tw_status notes_write(const notes *n, buffer *text, tw_error *error)
{
    buffer_clear(text);
    for (size_t kind = 0; kind < NOTE_KINDS; kind++) {
        const tally *found = &n->of[kind];
        if (found->count > 0) {
            buffer_printf(text, "%s%s (%" PRIu64 "%s \"%s\"); %s.", text->size > 0 ? " " : "",
                          wordings[kind].what, found->count, found->count > 1 ? ", such as" : ":",
                          found->example, wordings[kind].advice);
        }
    }
    buffer_text(text);
    return text->failed ? fail_memory(error) : TW_OK;
}
