/* Refusing a copy that would overwrite or remove its own source. */
#pragma once

#include "copy/place.h"

typedef struct overlap_question {
    const place *from;
    const place *to;
    slice first_name;  /* of an object at the source */
    slice single_name; /* if that is the only one: its name at the destination. Else NULL data */
    bool removes;      /* on either side */
} overlap_question;

tw_status overlap_check(const overlap_question *q, tw_error *error);
