/* What selection_make has found, in a manifest: the dataset, the samples' fields and labels, and
 * the notes. docs/internals/formats.md has the bytes. */
#pragma once

#include "feed/formats/samples.h"

/* Stands for all that selection_make is told, but for where the store is. */
uint64_t selection_digest(const samples_request *request, const name_filter *filter);

/* Writes a whole manifest to an empty file. The dataset has a stamp. The same listing always gives
 * the same bytes. */
tw_status selection_write(const samples *s, uint64_t digest, int fd, tw_error *error);

/* In place of selection_make. TW_CHANGED if the manifest is out of date, or for another digest. */
tw_status selection_read(samples *s, const samples_request *request, uint64_t digest, paged *pages,
                         tw_error *error);
