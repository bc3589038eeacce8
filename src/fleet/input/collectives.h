/* Tests that several hosts ran together. They wait in the fleet until all are read, since it takes
 * the others to tell which host made one slow. */
#pragma once

#include "fleet/input/tool_log.h"

/* One host's part in a test. The members of a test follow each other. */
typedef struct collective_member {
    string_id host; /* in the fleet's `labels`, as are the next three */
    string_id model;
    string_id collective;
    string_id cause;
    uint32_t hosts; /* in the test */
    run_state state;
    double max_bytes;
    double gb_per_s;
} collective_member;

/* Once all inputs are read: adds a run for each host of the tests between hosts. */
tw_status collectives_settle(fleet *f, tw_error *error);
