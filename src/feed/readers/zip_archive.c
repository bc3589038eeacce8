/* The format "zip". Indexing reads only the directory. Its members are read in row groups even if
 * they are stored, so that each one's checksum is verified. */
#include "base/member_name.h"
#include "feed/formats/names.h"
#include "feed/formats/zip.h"
#include "feed/readers/byte_stream.h"
#include "feed/readers/member_rows.h"

static file_role role_of(const reader_ops *format, slice name)
{
    return name_is_among(name_extension(name), slice_of("zip")) ? ROLE_DATA : ROLE_NONE;
}

static tw_status read_file(void *file, uint64_t offset, size_t size, void *to, tw_error *error)
{
    return file_read(file, offset, size, to, error);
}

static tw_status add_entry(member_list *list, const zip_entry *e, slice name, tw_error *error)
{
    if (name.size == 0 || slice_ends_with(name, slice_of("/"))) {
        return TW_OK;
    }
    if (e->is_link) {
        members_leave_out(list, name, "a symbolic link");
        return TW_OK;
    }
    TRY(zip_check_readable(e, error));
    archive_member m = {e->offset, e->size,        PACKING_ZIP, e->method,
                        e->crc,    e->packed_size, e->span};
    /* Its text is not read yet, and a .cls that holds no number will be a bad row. */
    m.is_number = name_is_among(name_extension(name), slice_of("cls"));
    return members_add(list, name, m, error);
}

static tw_status add_entries(member_list *list, zip_directory *z, buffer *name, tw_error *error)
{
    TRY(zip_directory_read(z, error));
    uint64_t bytes = 0;
    for (size_t i = 0; i < BUFFER_COUNT(z->entries, zip_entry); i++) {
        const zip_entry *e = &BUFFER_ITEMS(z->entries, zip_entry)[i];
        TRY(expansion_check(z->file_size, bytes += e->size, error));
        member_name_of_zip(e->name, name);
        TRY(name->failed ? fail_memory(error) : add_entry(list, e, buffer_slice(name), error));
    }
    return TW_OK;
}

static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    member_list list = {request, x};
    zip_directory z = {request->file->size, read_file, request->file};
    buffer name = {0};
    tw_status status = add_entries(&list, &z, &name, error);
    zip_directory_free(&z);
    buffer_free(&name);
    status = status == TW_OK ? member_rows_index(&list, NULL, error) : status;
    members_free(&list);
    return status;
}

const reader_ops zip_reader = {
    .name = "zip",
    .version = 1,
    .role_of = role_of,
    .index = index_file,
    .open = member_rows_open,
    .next = member_rows_next,
    .close = member_rows_close,
};
