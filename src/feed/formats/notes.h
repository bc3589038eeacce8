/* What a dataset's user may not expect: files that are left out, and labels that mislead. All of it
 * makes one warning, with a count and an example of each kind. */
#pragma once

#include "feed/formats/names.h"

#define NOTE_EXAMPLE_BYTES 200

typedef enum note_kind {
    NOTE_OTHER_ENDING,
    NOTE_HIDDEN,
    NOTE_JUNK,
    NOTE_SECOND_CANDIDATE,
    NOTE_DOTTED,
    NOTE_FOREIGN_HEADER,
    NOTE_MIXED_ENDINGS,
    NOTE_TOO_SHORT,
    NOTE_TAIL,
    NOTE_NOT_SPLIT,
    NOTE_NO_MANIFEST,
    NOTE_OLD_MANIFEST,
    NOTE_DAMAGED_MANIFEST,

    /* The rest are about labels. */
    NOTE_UNREAD_LABELS,
    NOTE_NO_FOLDER,
    NOTE_EMPTY_CLASS,
    NOTE_NUMBERED_CLASS,
    NOTE_NOT_A_CLASS,
    NOTE_RELABELLED,
    NOTE_KINDS
} note_kind;

typedef struct tally {
    uint64_t count;
    char example[NOTE_EXAMPLE_BYTES];
} tally;

/* Starts as zeros. */
typedef struct notes {
    tally of[NOTE_KINDS];
} notes;

/* The first example stays. */
void note_add(tally *n, uint64_t count, slice example);
void note_object(tally *n, uint64_t count, const dataset *d, uint64_t example);

void notes_forget_labels(notes *n);

/* Replaces the text with the warning, which is empty if there is nothing to say. */
tw_status notes_write(const notes *n, buffer *text, tw_error *error);
