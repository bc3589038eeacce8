/* The format "files": each file is a sample, whose folder is its class. */
#include "feed/formats/names.h"
#include "feed/readers/reader.h"

#define SIDE_EXTENSIONS "csv;tsv;md;yaml;yml"

static file_role role_of(const reader_ops *format, slice name)
{
    slice extension = name_extension(name);
    if (name_is_among(extension, slice_of(MEDIA_EXTENSIONS))) {
        return ROLE_DATA;
    }
    bool is_side = name_is_among(extension, slice_of(SIDE_EXTENSIONS)) ||
                   slice_starts_with(name_last_part(name), slice_of("metadata."));
    return is_side ? ROLE_SIDE : ROLE_NONE;
}

static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    TRY(schema_add(&x->schema, &(field){"data", TW_KIND_BYTES}, error));
    TRY(index_add_cell(x, 0, 0, request->file->size, error));
    if (request->classes.size > 0) {
        field label = {"label", TW_KIND_NUMBER, {dtype_named("int64")}, .is_inline = true};
        TRY(schema_add(&x->schema, &label, error));
        TRY(index_add_number(x, 1, request->label, error));
    }
    return index_end_row(x, slice_of(""), error);
}

const reader_ops files_reader = {
    .name = "files",
    .version = 1,
    .is_one_per_file = true,
    .role_of = role_of,
    .index = index_file,
};
