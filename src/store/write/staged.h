/* The changes that a writer holds for its next commit, one after another in a buffer. */
#pragma once

#include "base/buffer.h"
#include "store/format/url.h"

typedef struct staged_change {
    url name;
    slice record; /* empty for a delete */
    slice expected;
} staged_change;

void staged_add(buffer *staged, const staged_change *change);
bool staged_next(cursor *staged, staged_change *change);
