/* The first step of assembling: fills an assembler's `staged`, `runs`, `edges` and ranges. */
#pragma once

#include "feed/tokens/job.h"

tw_status stage_rows(assembler *a, token_job *job, tw_error *error);

/* The error for the batch's token `at`, whose id lies outside the vocabulary. */
tw_status stage_fail_id(const assembler *a, const token_job *job, uint32_t at, int64_t id,
                        tw_error *error);

static inline document_part *row_parts(const token_job *job, const planned_row *row)
{
    return BUFFER_ITEMS(job->parts[row->source], document_part) + row->first_part;
}
