/* The file that holds a manifest: a header, a body of pages, and a checksum for each page.
 *
 * The body is mapped, and a page is checked when it is first needed. One that fails is fetched from
 * the manifest's *origin*, which is a saved copy or a new build. So a local file may start as
 * holes, and the ranks of a host fill it together. docs/internals/formats.md has the bytes, and
 * says what the body holds for a scan, and for a loader's objects. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdatomic.h>

#define MANIFEST_PAGE_BYTES (256 * KIB)
#define MANIFEST_BODY_START 4096

#define fail_damaged_manifest(error) fail(error, TW_CORRUPT, "the manifest is damaged")

typedef struct manifest_header {
    char magic[8];
    uint32_t version;
    uint32_t sums_crc; /* of the pages' checksums, and so of everything */
    uint64_t body_bytes;
    uint64_t root; /* where the root starts; it ends with the body */
    uint32_t unused;
    uint32_t crc;
} manifest_header;

/* Reads from the origin, at offsets of the whole file. */
typedef tw_status manifest_fetch_fn(void *context, const tw_range *ranges, size_t count,
                                    tw_error *error);

/* Zeros may be closed too. Threads may share one that is open. */
typedef struct manifest {
    manifest_header header;
    const char *body;
    int fd;
    uint32_t *sums;
    atomic_bool *checked; /* for each page */
} manifest;

/* TW_INVALID if it is no manifest at all, and TW_CORRUPT if it is damaged or of another version. */
tw_status manifest_check_header(const manifest_header *h, uint64_t file_bytes, tw_error *error);
uint64_t manifest_file_bytes(const manifest_header *h);

/* Opens a local file, and takes over `fd`, even after a failure. */
tw_status manifest_open(manifest *m, int fd, tw_error *error);

/* The same for a local copy of an origin with this header. The file may be new and empty. */
tw_status manifest_open_copy(manifest *m, int fd, const manifest_header *h,
                             manifest_fetch_fn *fetch, void *context, tw_error *error);
void manifest_close(manifest *m);

/* Gives back the page tables of the body, which other threads may go on reading. */
void manifest_map_again(const manifest *m);

/* Copies a part of the body, and maps nothing. */
tw_status manifest_read(const manifest *m, uint64_t offset, size_t size, void *to, tw_error *error);

void manifest_check_pages(manifest *m, uint64_t offset, uint64_t size, buffer *missing);

/* Appends to `missing` those pages of a part of the body that must be fetched: a uint64_t each. */
static inline void manifest_want(manifest *m, uint64_t offset, uint64_t size, buffer *missing)
{
    uint64_t page = offset / MANIFEST_PAGE_BYTES;
    if (offset % MANIFEST_PAGE_BYTES + size > MANIFEST_PAGE_BYTES || !m->checked[page]) {
        manifest_check_pages(m, offset, size, missing);
    }
}

/* Fetches those pages together. TW_CORRUPT if the origin's are damaged too. */
tw_status manifest_fill(manifest *m, buffer *missing, manifest_fetch_fn *fetch, void *context,
                        tw_error *error);

/* Whether another process has filled all those pages meanwhile. */
bool manifest_check_again(manifest *m, const buffer *missing);

/* Takes every page that is not sound from a new build. TW_CORRUPT if that has other bytes. */
tw_status manifest_restore(manifest *m, int built_fd, tw_error *error);

/* ---- Writing ---- */

/* Start it with an empty file. A failure is kept until manifest_finish. */
typedef struct manifest_writer {
    int fd;
    uint64_t size; /* of the body so far */
    buffer page;
    buffer sums;
    int code;
} manifest_writer;

void manifest_write(manifest_writer *w, const void *data, size_t size);

/* Pads the body to a multiple of 8 bytes, and returns its size. */
uint64_t manifest_align(manifest_writer *w);

/* Frees the writer, but leaves the file open. */
tw_status manifest_finish(manifest_writer *w, slice root, tw_error *error);
