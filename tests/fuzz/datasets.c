/* The files that a scan looks inside. Each is indexed, and then all its rows are read. */
#include "require.h"

#include "feed/readers/kinds.h"

#define TAR_BLOCK_BYTES 512
#define TAR_CHECKSUM_OFFSET 148
#define TAR_MAGIC_OFFSET 257

/* "a.bin" and "a.idx". */
static slice contents[2];

static tw_status fetch(const dataset *d, source_link *link, object_read *reads, size_t count,
                       const object_read **failed, tw_error *error)
{
    for (const object_read *r = reads; r < reads + count; r++) {
        REQUIRE(r->offset + r->size <= contents[r->object].size);
        memcpy(r->to, contents[r->object].data + r->offset, r->size);
    }
    return TW_OK;
}

static void close_link(source_link *link)
{
}

static void open_input(slice data, slice index, tw_file *file)
{
    static const dataset_ops ops = {.is_remote = true, .fetch = fetch, .close_link = close_link};
    static dataset *d;
    static host_reader source;
    if (!d) {
        REQUIRE((d = dataset_new()) != NULL);
        d->ops = &ops;
        for (uint32_t i = 0; i < 2; i++) {
            slice name = slice_of(i == 0 ? "a.bin" : "a.idx");
            REQUIRE(dataset_add_sample(d, &(dataset_request){0}, name, 0, NULL) == TW_OK);
            REQUIRE(dataset_add_location(d, (location){.file = d->file_count++}, NULL) == TW_OK);
        }
        REQUIRE(host_reader_open(&source, d, (interrupter){0}, NULL) == TW_OK);
    }
    contents[0] = data;
    contents[1] = index;
    for (size_t i = 0; i < 2; i++) {
        BUFFER_ITEMS(d->locations, location)[i].size = (uint32_t)contents[i].size;
    }
    source.sliced = 0;
    REQUIRE(file_open(file, d, 0, &source, (interrupter){0}, NULL) == TW_OK);
}

/* What has been indexed must be readable, and have as many rows as the index says. */
static void read_group(const group_request *request)
{
    void *state = NULL;
    tw_error error;
    tw_status status = request->format->open(request, &state, &error);
    uint64_t row = request->first;
    while (status == TW_OK && row < request->group.rows) {
        rows *read = rows_new(request->field_count);
        status = request->format->next(state, read, &error);
        REQUIRE(status != TW_OK || read->count > 0);
        row += read->count;
        rows_release(read);
    }
    REQUIRE(status == TW_NO_MEMORY || (status == TW_OK && row == request->group.rows));
    request->format->close(state);
}

static void read_all(const char *name, slice data, slice index)
{
    const reader_ops *const *format = readers;
    while (strcmp((*format)->name, name) != 0) {
        format++;
    }
    tw_file file;
    file_index x = {0};
    open_input(data, index, &file);
    tw_source_options options = {.dtype = index.size > 0 ? NULL : "uint16"};
    index_request request = {*format, &file, &options};
    if (data.size > 0 && (*format)->index(&request, &x, &(tw_error){0}) == TW_OK) {
        for (unsigned i = 0; i < schema_count(&x.schema); i++) {
            const buffer *cells = index_cells(&x, i);
            for (size_t k = 0; k < BUFFER_COUNT(*cells, cell); k++) {
                cell c = BUFFER_ITEMS(*cells, cell)[k];
                REQUIRE(schema_field(&x.schema, i)->is_inline || c.size == CELL_ABSENT ||
                        c.offset + c.size <= data.size);
            }
        }
        for (size_t i = 0; i < BUFFER_COUNT(x.groups, group_entry); i++) {
            const group_entry *e = &BUFFER_ITEMS(x.groups, group_entry)[i];
            read_group(&(group_request){.format = *format,
                                        .file = &file,
                                        .group = e->group,
                                        .notes = {x.notes.data + e->notes, e->notes_size},
                                        .first = data.size % 2 * (e->group.rows / 2),
                                        .fields = BUFFER_ITEMS(x.schema.fields, field),
                                        .field_count = schema_count(&x.schema),
                                        .bytes_max = MIB});
        }
    }
    index_free(&x);
}

void fuzz_jsonl(slice input)
{
    read_all("jsonl", input, (slice){0});
}

void fuzz_csv(slice input)
{
    read_all("csv", input, (slice){0});
}

void fuzz_zip(slice input)
{
    read_all("zip", input, (slice){0});
}

void fuzz_tokens(slice input)
{
    read_all("tokens", input, (slice){0});
}

void fuzz_prepared(slice input)
{
    extern bool fuzz_blinds_checksums;
    fuzz_blinds_checksums = true;
    read_all("prepared", input, (slice){0});
}

/* The input is the index, and its last byte is the size of the tokens. */
void fuzz_megatron(slice input)
{
    static const char tokens[UINT8_MAX];
    if (input.size > 1) {
        input.size--;
        read_all("megatron", (slice){tokens, (uint8_t)input.data[input.size]}, input);
    }
}

/* Headers get the right checksum, so that damage reaches the code behind it. */
void fuzz_tar(slice input)
{
    buffer tar = {0};
    buffer_add(&tar, input);
    for (size_t at = 0; at + TAR_BLOCK_BYTES <= tar.size; at += TAR_BLOCK_BYTES) {
        char *header = tar.data + at;
        if (header[TAR_MAGIC_OFFSET] == 'u') {
            unsigned sum = 0;
            memset(header + TAR_CHECKSUM_OFFSET, ' ', 8);
            for (size_t i = 0; i < TAR_BLOCK_BYTES; i++) {
                sum += (uint8_t)header[i];
            }
            sprintf(header + TAR_CHECKSUM_OFFSET, "%06o", sum);
        }
    }
    read_all("webdataset", buffer_slice(&tar), (slice){0});
    buffer_free(&tar);
}
