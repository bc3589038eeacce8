#include "source/manifest.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAGIC "TWMANIF"
#define VERSION 1
#define FETCH_PAGES 64

static uint64_t pages_of_body(const manifest_header *h)
{
    return divide_up(h->body_bytes, MANIFEST_PAGE_BYTES);
}

static uint64_t sums_start(const manifest_header *h)
{
    return MANIFEST_BODY_START + h->body_bytes;
}

uint64_t manifest_file_bytes(const manifest_header *h)
{
    return sums_start(h) + pages_of_body(h) * sizeof(uint32_t);
}

tw_status manifest_check_header(const manifest_header *h, uint64_t file_bytes, tw_error *error)
{
    if (memcmp(h->magic, MAGIC, sizeof h->magic) != 0) {
        return fail(error, TW_INVALID, "this is not a manifest, so it is left as it is");
    }
    bool sound = h->version == VERSION && h->crc == crc32c(h, offsetof(manifest_header, crc)) &&
                 h->root < h->body_bytes && h->body_bytes < file_bytes &&
                 manifest_file_bytes(h) == file_bytes;
    return sound ? TW_OK : fail_damaged_manifest(error);
}

static tw_status read_local(void *fd, const tw_range *ranges, size_t count, tw_error *error)
{
    for (const tw_range *r = ranges; r < ranges + count; r++) {
        if (io_read_all(*(int *)fd, r->memory, r->size, r->offset) != 0) {
            return fail_damaged_manifest(error);
        }
    }
    return TW_OK;
}

static tw_status map_body(manifest *m, manifest_fetch_fn *fetch, void *context, tw_error *error)
{
    const manifest_header *h = &m->header;
    uint64_t pages = pages_of_body(h);
    m->sums = calloc(pages, sizeof *m->sums);
    m->checked = calloc(pages + 1, sizeof *m->checked);
    if (!m->sums || !m->checked) {
        return fail_memory(error);
    }
    TRY(fetch(context, &(tw_range){sums_start(h), pages * sizeof *m->sums, m->sums}, 1, error));
    if (crc32c(m->sums, pages * sizeof *m->sums) != h->sums_crc) {
        return fail_damaged_manifest(error);
    }
    /* Not io_map, as the children of a fork read it too. */
    char *file = mmap(NULL, sums_start(h), PROT_READ, MAP_SHARED, m->fd, 0);
    if (file == MAP_FAILED) {
        return fail_errno(error, errno, "cannot map the manifest");
    }
    m->body = file + MANIFEST_BODY_START;
    return TW_OK;
}

void manifest_map_again(const manifest *m)
{
    /* MADV_DONTNEED would leave the page tables. */
    void *file = (void *)(m->body - MANIFEST_BODY_START);
    (void)!mmap(file, sums_start(&m->header), PROT_READ, MAP_SHARED | MAP_FIXED, m->fd, 0);
}

static void take_file(manifest *m, int fd)
{
    *m = (manifest){.fd = fd, .header = {.version = VERSION}};
    io_share_with_children(fd);
}

tw_status manifest_open(manifest *m, int fd, tw_error *error)
{
    take_file(m, fd);
    manifest_header h;
    struct stat info;
    if (io_stat(fd, &info) != 0 || io_read_all(fd, &h, sizeof h, 0) != 0 ||
        manifest_check_header(&h, (uint64_t)info.st_size, NULL) != TW_OK) {
        return fail_damaged_manifest(error);
    }
    m->header = h;
    return map_body(m, read_local, &fd, error);
}

tw_status manifest_open_copy(manifest *m, int fd, const manifest_header *h,
                             manifest_fetch_fn *fetch, void *context, tw_error *error)
{
    take_file(m, fd);
    m->header = *h;
    if (ftruncate(fd, (off_t)sums_start(h)) != 0) {
        return fail_errno(error, errno, "cannot keep a copy of the manifest");
    }
    return map_body(m, fetch, context, error);
}

void manifest_close(manifest *m)
{
    if (m->body) {
        munmap((void *)(m->body - MANIFEST_BODY_START), sums_start(&m->header));
    }
    if (m->header.version != 0) {
        io_close(&m->fd);
    }
    free(m->sums);
    free((void *)m->checked);
    *m = (manifest){0};
}

static uint64_t page_bytes(const manifest *m, uint64_t page)
{
    return MIN(MANIFEST_PAGE_BYTES, m->header.body_bytes - page * MANIFEST_PAGE_BYTES);
}

tw_status manifest_read(const manifest *m, uint64_t offset, size_t size, void *to, tw_error *error)
{
    return read_local(&(int){m->fd}, &(tw_range){MANIFEST_BODY_START + offset, size, to}, 1, error);
}

/* Through the mapping, a file that is cut short or cannot be read would end the process. */
static bool check_page(manifest *m, uint64_t page)
{
    char part[32 * KIB];
    uint32_t state = CRC32C_START;
    for (uint64_t at = 0, end = page_bytes(m, page); at < end; at += sizeof part) {
        size_t size = MIN(end - at, sizeof part);
        if (manifest_read(m, page * MANIFEST_PAGE_BYTES + at, size, part, NULL) != TW_OK) {
            return false;
        }
        state = crc32c_feed(state, part, size);
    }
    if (~state == m->sums[page]) {
        m->checked[page] = true;
    }
    return m->checked[page];
}

bool manifest_check_again(manifest *m, const buffer *missing)
{
    bool sound = true;
    for (size_t i = 0; sound && i < BUFFER_COUNT(*missing, uint64_t); i++) {
        sound = check_page(m, BUFFER_ITEMS(*missing, uint64_t)[i]);
    }
    return sound;
}

void manifest_check_pages(manifest *m, uint64_t offset, uint64_t size, buffer *missing)
{
    for (uint64_t page = offset / MANIFEST_PAGE_BYTES; page * MANIFEST_PAGE_BYTES < offset + size;
         page++) {
        bool known = m->checked[page];
        for (size_t i = BUFFER_COUNT(*missing, uint64_t); !known && i-- > 0;) {
            known = BUFFER_ITEMS(*missing, uint64_t)[i] == page;
        }
        if (!known && !check_page(m, page)) {
            buffer_append(missing, &page, sizeof page);
        }
    }
}

static tw_status keep_page(manifest *m, const tw_range *r, tw_error *error)
{
    uint64_t page = (r->offset - MANIFEST_BODY_START) / MANIFEST_PAGE_BYTES;
    if (crc32c(r->memory, r->size) != m->sums[page]) {
        return fail_damaged_manifest(error);
    }
    int code = io_write(m->fd, r->memory, r->size, r->offset);
    m->checked[page] = code == 0;
    return code ? fail_errno(error, code, "cannot keep a copy of the manifest") : TW_OK;
}

tw_status manifest_fill(manifest *m, buffer *missing, manifest_fetch_fn *fetch, void *context,
                        tw_error *error)
{
    size_t total = BUFFER_COUNT(*missing, uint64_t);
    /* malloc would keep so much for each thread that has been here. */
    size_t memory_bytes = clamp(total, 1, FETCH_PAGES) * MANIFEST_PAGE_BYTES;
    char *memory = pages_allocate(memory_bytes);
    tw_status status = memory && !missing->failed ? TW_OK : fail_memory(error);
    for (size_t next = 0; status == TW_OK && next < total;) {
        tw_range ranges[FETCH_PAGES];
        size_t count = 0;
        for (; count < FETCH_PAGES && next < total; next++) {
            uint64_t page = BUFFER_ITEMS(*missing, uint64_t)[next];
            ranges[count] = (tw_range){MANIFEST_BODY_START + page * MANIFEST_PAGE_BYTES,
                                       page_bytes(m, page), memory + count * MANIFEST_PAGE_BYTES};
            count += !m->checked[page];
        }
        status = count > 0 ? fetch(context, ranges, count, error) : TW_OK;
        for (size_t i = 0; status == TW_OK && i < count; i++) {
            status = keep_page(m, &ranges[i], error);
        }
    }
    pages_free(memory, memory_bytes);
    return status;
}

tw_status manifest_restore(manifest *m, int built_fd, tw_error *error)
{
    buffer missing = {0};
    for (uint64_t page = 0; page < pages_of_body(&m->header); page++) {
        if (!m->checked[page] && !check_page(m, page)) {
            buffer_append(&missing, &page, sizeof page);
        }
    }
    tw_status status = manifest_fill(m, &missing, read_local, &built_fd, error);
    buffer_free(&missing);
    return status;
}

/* ---- Writing ---- */

static void flush_page(manifest_writer *w)
{
    if (w->code == 0 && w->page.size > 0) {
        buffer_append(&w->sums, &(uint32_t){crc32c(w->page.data, w->page.size)}, sizeof(uint32_t));
        w->code = io_write(w->fd, w->page.data, w->page.size,
                           MANIFEST_BODY_START + w->size - w->page.size);
    }
    w->code = w->page.failed || w->sums.failed ? ENOMEM : w->code;
    buffer_clear(&w->page);
}

void manifest_write(manifest_writer *w, const void *data, size_t size)
{
    for (size_t at = 0, taken = 0; at < size; at += taken) {
        taken = MIN(size - at, MANIFEST_PAGE_BYTES - w->size % MANIFEST_PAGE_BYTES);
        buffer_append(&w->page, (const char *)data + at, taken);
        w->size += taken;
        if (w->size % MANIFEST_PAGE_BYTES == 0) {
            flush_page(w);
        }
    }
}

uint64_t manifest_align(manifest_writer *w)
{
    manifest_write(w, &(uint64_t){0}, align_up(w->size, sizeof(uint64_t)) - w->size);
    return w->size;
}

tw_status manifest_finish(manifest_writer *w, slice root, tw_error *error)
{
    manifest_header h = {MAGIC, VERSION, .root = w->size};
    manifest_write(w, root.data, root.size);
    flush_page(w);
    h.body_bytes = w->size;
    h.sums_crc = crc32c(w->sums.data, w->sums.size);
    h.crc = crc32c(&h, offsetof(manifest_header, crc));
    int code = w->code ? w->code : io_write(w->fd, w->sums.data, w->sums.size, sums_start(&h));
    code = code ? code : io_write(w->fd, &h, sizeof h, 0);
    buffer_free(&w->page);
    buffer_free(&w->sums);
    return code ? fail_errno(error, code, "cannot write the manifest") : TW_OK;
}
