/* Verified reads on the CPU. The caller keeps the segments pinned. */
#pragma once

#include "store/store.h"

/* For one thread. Start it as {.store = store}. */
typedef struct reader {
    const tw_store *store;
    uint32_t segment; /* the one that `fd` is open on, or 0 */
    int fd;
    bool borrowed; /* `fd` is not the reader's to close */
    bool no_wait;  /* what the page cache lacks gives TW_WOULD_WAIT */
    buffer data;
    buffer sums;

    /* What was last fetched past a full cache. */
    buffer past;
    uint32_t past_segment;
    uint64_t past_offset;

    bool table_damaged; /* in the latest extent, whose bytes were sound all the same */
} reader;

/* Reads the segment `id` through the caller's descriptor. */
void reader_borrow(reader *r, uint32_t id, int fd);

/* Makes sure that a shared store's cache has these bytes. TW_NO_SPACE if it cannot. */
tw_status reader_prepare(reader *r, uint32_t id, file_span range, tw_error *error);

/* After TW_CORRUPT for bytes of the latest segment: whether only the cache may have been at fault,
 * so that one more try is worthwhile. */
bool reader_distrust(reader *r, tw_status status, file_span range);

/* Not verified. */
tw_status reader_read_raw(reader *r, uint32_t id, uint64_t offset, void *to, size_t size,
                          tw_error *error);

/* Gets whole blocks, except at an extent's end. */
typedef tw_status bytes_fn(void *context, slice bytes, tw_error *error);

/* Passes on an extent's bytes, each of them verified first. */
tw_status reader_read(reader *r, const extent *e, bytes_fn *take, void *context, tw_error *error);

/* Leaves the checksum of each of an extent's blocks in `r->sums`. */
tw_status reader_load_sums(reader *r, const extent *e, tw_error *error);

void reader_close(reader *r);

/* The two ways in which an extent in the segment `id` can be damaged. */
tw_status fail_mismatch(uint32_t id, tw_error *error);
tw_status fail_cut_short(uint32_t id, tw_error *error);

/* Puts the object's name before the message, and for damage what to do after it. */
void error_name_object(tw_error *error, url name);
