#include "copy/unpack.h"

#include "base/decompress.h"
#include "base/member_name.h"
#include "base/text.h"
#include "copy/empty_folders.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <stdlib.h>

#define INPUT_BYTES (256 * KIB)
#define TAR_RECORD_BYTES 512

struct unpacker {
    read_ahead *input;
    struct archive *archive;
    locale_t locale;
    locale_t old_locale;
    uint64_t size;
    uint64_t offset;
    tw_error failure; /* of reading the archive's own bytes */
    uint64_t member_size;
    buffer data;
    buffer name;
    empty_folders folders;

    /* libarchive neither verifies gzip's checksum nor takes zstd's long windows. */
    decompressor *decompressor;
    slice compressed;
    char inflated[INPUT_BYTES];
};

size_t unpack_ending(slice name)
{
    static const char *const endings[] = {".tar",    ".tar.gz", ".tgz",     ".tar.bz2", ".tbz2",
                                          ".tar.xz", ".txz",    ".tar.zst", ".tar.lz4", ".zip"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        size_t size = strlen(endings[i]);
        if (name.size > size && text_matches(slice_from(name, name.size - size), endings[i])) {
            return size;
        }
    }
    return 0;
}

static tw_status fail_damaged(const unpacker *u, const char *cause, tw_error *error)
{
    if (u->failure.status != TW_OK) {
        return error_copy(error, &u->failure);
    }
    error_set(error, TW_CORRUPT,
              "the archive is truncated, damaged, or neither tar nor zip (%s), so none of it was "
              "imported",
              cause ? cause : "libarchive gives no cause");
    dataset_name_sample(u->input->dataset, *u->input->objects, error);
    return TW_CORRUPT;
}

static tw_status take_input(unpacker *u, slice *bytes)
{
    TRY(read_ahead_take(u->input, u->offset, MIN(u->size - u->offset, INPUT_BYTES), bytes,
                        &u->failure));
    u->offset += bytes->size;
    return TW_OK;
}

static tw_status inflate_input(unpacker *u, slice *bytes)
{
    tw_error cause;
    for (*bytes = (slice){u->inflated, 0}; bytes->size == 0;) {
        if (u->compressed.size == 0) {
            TRY(take_input(u, &u->compressed));
        }
        bool ended = u->compressed.size == 0;
        tw_status status = decompressor_run(u->decompressor, &u->compressed, u->inflated,
                                            sizeof u->inflated, &bytes->size, &cause);
        if (status == TW_OK && ended && bytes->size == 0) {
            status = decompressor_finish(u->decompressor, &cause);
        }
        if (status != TW_OK) {
            return fail_damaged(u, cause.message, &u->failure);
        }
        if (ended) {
            break;
        }
    }
    return TW_OK;
}

static la_ssize_t give_input(struct archive *archive, void *context, const void **data)
{
    unpacker *u = context;
    slice bytes = {0};
    tw_status status = u->decompressor ? inflate_input(u, &bytes) : take_input(u, &bytes);
    *data = bytes.data;
    return status == TW_OK ? (la_ssize_t)bytes.size : ARCHIVE_FATAL;
}

static la_int64_t seek_input(struct archive *archive, void *context, la_int64_t offset, int whence)
{
    unpacker *u = context;
    offset += (la_int64_t)(whence == SEEK_END ? u->size : whence == SEEK_CUR ? u->offset : 0);
    u->offset = MIN((uint64_t)MAX(offset, 0), u->size);
    return (la_int64_t)u->offset;
}

static tw_status start(unpacker *u, tw_error *error)
{
    struct archive *a = u->archive;
    slice magic;
    TRY(read_ahead_take(u->input, 0, MIN(u->size, CODEC_MAGIC_BYTES), &magic, error));
    if (codec_of(magic)) {
        TRY(decompressor_open(codec_of(magic), &u->decompressor, error));
    }
    archive_read_support_filter_bzip2(a);
    archive_read_support_filter_xz(a);
    archive_read_support_filter_zstd(a);
    archive_read_support_filter_lz4(a);
    archive_read_support_format_tar(a);
    /* Or what follows the first of several archives that `cat` has joined would be lost. */
    archive_read_set_format_option(a, "tar", "read_concatenated_archives", "1");
    if (!u->decompressor) {
        archive_read_support_format_zip_seekable(a);
        archive_read_set_seek_callback(a, seek_input);
    }
    return archive_read_open(a, u, NULL, give_input, NULL) == ARCHIVE_OK
               ? TW_OK
               : fail_damaged(u, archive_error_string(a), error);
}

tw_status unpack_open(read_ahead *d, unpacker **opened, tw_error *error)
{
    unpacker *u = *opened = calloc(1, sizeof *u);
    if (!u) {
        return fail_memory(error);
    }
    u->input = d;
    u->size = dataset_sample_bytes(d->dataset, *d->objects);
    /* libarchive gives names in the thread's encoding. */
    u->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    u->old_locale = uselocale(u->locale);
    u->archive = archive_read_new();
    return u->archive ? start(u, error) : fail_memory(error);
}

void unpack_close(unpacker *u)
{
    if (u) {
        archive_read_free(u->archive);
        uselocale(u->old_locale);
        if (u->locale) {
            freelocale(u->locale);
        }
        decompressor_close(u->decompressor);
        empty_folders_finish(&u->folders, NULL);
        buffer_free(&u->data);
        buffer_free(&u->name);
        free(u);
    }
}

static const char *find_flaw(struct archive_entry *entry, slice path)
{
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry)) {
        return "this is a link or a device; extract the archive, and import the folder";
    }
    if (archive_entry_is_data_encrypted(entry)) {
        return "this is encrypted; extract the archive with its password, and import the folder";
    }
    bool climbs = path.size == 0;
    while (path.size > 0) {
        climbs |= slice_is(text_cut(&path, '/'), "..");
    }
    return climbs ? "the name is unreadable, or leads out of the archive" : NULL;
}

static bool is_zip(const unpacker *u)
{
    return (archive_format(u->archive) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_ZIP;
}

/* libarchive takes a tar that stops between two members for a whole one. */
static tw_status check_end(const unpacker *u, tw_error *error)
{
    struct archive *a = u->archive;
    bool marked = archive_filter_bytes(a, 0) - archive_read_header_position(a) >= TAR_RECORD_BYTES;
    return u->failure.status == TW_OK && (marked || is_zip(u))
               ? TW_OK
               : fail_damaged(u, "the mark at its end is missing", error);
}

static slice path_of(unpacker *u, struct archive_entry *entry)
{
    const char *stored = archive_entry_pathname(entry);
    slice path = slice_of(stored ? stored : "");
    if (is_zip(u)) {
        member_name_of_zip(path, &u->name);
        path = (slice){buffer_text(&u->name), u->name.size};
    }
    return member_name_trim(path);
}

static void note_empty_folders(unpacker *u)
{
    tw_error note;
    if (empty_folders_finish(&u->folders, &note)) {
        dataset_name_sample(u->input->dataset, *u->input->objects, &note);
        task_note(u->input->task, &note);
    }
}

tw_status unpack_next(unpacker *u, member *m, tw_error *error)
{
    *m = (member){0};
    struct archive_entry *entry = NULL;
    for (;;) {
        int result = archive_read_next_header(u->archive, &entry);
        if (result == ARCHIVE_EOF) {
            TRY(check_end(u, error));
            note_empty_folders(u);
            return TW_OK;
        }
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN) {
            return fail_damaged(u, archive_error_string(u->archive), error);
        }
        slice path = path_of(u, entry);
        if (u->name.failed) {
            return fail_memory(error);
        }
        bool has_slash = slice_ends_with(path, slice_of("/"));
        if (archive_entry_filetype(entry) != AE_IFDIR &&
            !(has_slash && archive_entry_size(entry) == 0)) {
            m->path = path;
            break;
        }
        empty_folders_add_folder(&u->folders, (slice){path.data, path.size - has_slash});
    }
    empty_folders_add_file(&u->folders, m->path);
    m->size = u->member_size = (uint64_t)archive_entry_size(entry);
    m->flaw = find_flaw(entry, m->path);
    return TW_OK;
}

tw_status unpack_read(void *context, uint64_t offset, size_t size, slice *bytes, tw_error *error)
{
    unpacker *u = context;
    TRY(task_check(u->input->task, error));
    if (!buffer_reserve(&u->data, size + 1)) {
        return fail_memory(error);
    }
    /* Asking for a byte past the end makes libarchive compare a zip member's checksum. */
    size_t wanted = size + (offset + size == u->member_size);
    *bytes = (slice){u->data.data, 0};
    for (la_ssize_t got = 1; got > 0 && bytes->size < wanted; bytes->size += (size_t)got) {
        got = archive_read_data(u->archive, u->data.data + bytes->size, wanted - bytes->size);
        if (got < 0) {
            return fail_damaged(u, archive_error_string(u->archive), error);
        }
    }
    return bytes->size == size ? TW_OK : fail_damaged(u, "a member has the wrong size", error);
}
