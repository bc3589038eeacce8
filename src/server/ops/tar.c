#include "server/ops/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>

/* GNU's format: libarchive writes it ten times as fast as pax, and it takes any name and size. */
#define RECORD_BYTES 512
#define SHORT_NAME_BYTES 100

typedef struct member {
    size_t name_at;
    uint64_t size;
    int64_t modified_s;
} member;

struct tar {
    buffer members;
    buffer names; /* each terminated */
    uint64_t size;

    struct archive *archive;
    struct archive_entry *entry;
    size_t next;   /* the member whose header comes next */
    uint64_t left; /* of the one before it */
    char *to;      /* the reader's space, during a read */
    char *end;
    buffer overflow; /* what did not fit there */
    size_t overflow_at;
};

static la_ssize_t take_output(struct archive *archive, void *context, const void *data, size_t size)
{
    tar *t = context;
    size_t fits = MIN(size, (size_t)(t->end - t->to));
    /* A member's bytes have been read into their place already. */
    if (fits > 0 && data != t->to) {
        memcpy(t->to, data, fits);
    }
    t->to += fits;
    if (fits < size && !t->overflow.failed) {
        buffer_append(&t->overflow, (const char *)data + fits, size - fits);
    }
    return t->overflow.failed ? -1 : (la_ssize_t)size;
}

tar *tar_open(void)
{
    tar *t = calloc(1, sizeof *t);
    if (!t) {
        return NULL;
    }
    t->size = 2 * RECORD_BYTES;
    t->archive = archive_write_new();
    t->entry = archive_entry_new();
    if (!t->archive || !t->entry || archive_write_set_format_gnutar(t->archive) != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(t->archive, 0) != ARCHIVE_OK ||
        archive_write_open(t->archive, t, NULL, take_output, NULL) != ARCHIVE_OK) {
        tar_close(t);
        return NULL;
    }
    archive_entry_set_mode(t->entry, AE_IFREG | 0644);
    return t;
}

bool tar_add(tar *t, slice name, uint64_t size, int64_t modified_s)
{
    buffer_append(&t->members, &(member){t->names.size, size, modified_s}, sizeof(member));
    buffer_add(&t->names, name);
    buffer_add_byte(&t->names, '\0');
    t->size += RECORD_BYTES + align_up(size, RECORD_BYTES);
    if (name.size > SHORT_NAME_BYTES) {
        t->size += RECORD_BYTES + align_up(name.size + 1, RECORD_BYTES);
    }
    return !t->members.failed && !t->names.failed;
}

uint64_t tar_size(const tar *t)
{
    return t->size;
}

size_t tar_memory(const tar *t)
{
    return t->members.capacity + t->names.capacity;
}

/* Pads the member before, and writes the next header or the archive's end. */
static tw_status advance(tar *t, tw_error *error)
{
    size_t count = BUFFER_COUNT(t->members, member);
    int result = ARCHIVE_FATAL;
    if (t->next < count) {
        const member *m = &BUFFER_ITEMS(t->members, member)[t->next];
        archive_entry_set_pathname(t->entry, t->names.data + m->name_at);
        archive_entry_set_size(t->entry, (la_int64_t)m->size);
        archive_entry_set_mtime(t->entry, m->modified_s, 0);
        result = archive_write_header(t->archive, t->entry);
        t->left = m->size;
    } else if (t->next == count) {
        result = archive_write_close(t->archive);
    }
    t->next++;
    return result == ARCHIVE_OK ? TW_OK : fail(error, TW_IO, "libarchive cannot write the batch");
}

tw_status tar_read(tar *t, stream *s, reader *r, char *to, size_t size, size_t *got,
                   tw_error *error)
{
    *got = MIN(size, t->overflow.size - t->overflow_at);
    if (*got > 0) {
        memcpy(to, t->overflow.data + t->overflow_at, *got);
        t->overflow_at += *got;
    }
    if (t->overflow_at == t->overflow.size) {
        t->overflow_at = t->overflow.size = 0;
    }
    t->to = to + *got;
    t->end = to + size;
    tw_status status = TW_OK;
    while (status == TW_OK && t->to < t->end) {
        if (t->left == 0) {
            status = advance(t, error);
            continue;
        }
        size_t count = 0;
        status = stream_read(s, r, t->to, MIN(t->left, (size_t)(t->end - t->to)), &count, error);
        t->left -= count;
        if (count > 0 && archive_write_data(t->archive, t->to, count) != (la_ssize_t)count) {
            status = fail(error, TW_IO, "libarchive cannot write the batch");
        }
    }
    *got = (size_t)(t->to - to);
    t->to = t->end = NULL;
    return status;
}

void tar_close(tar *t)
{
    if (!t) {
        return;
    }
    /* Or libarchive would fill what is missing of a member with zeros. Its own way to give up
     * leaks. */
    t->overflow.failed = true;
    archive_write_free(t->archive);
    archive_entry_free(t->entry);
    buffer_free(&t->members);
    buffer_free(&t->names);
    buffer_free(&t->overflow);
    free(t);
}
