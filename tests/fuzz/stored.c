/* What a disk or a bucket can hold, and what ranks hand over to be stored. */
#include "fuzz.h"

#include "base/io.h"
#include "feed/formats/npy.h"
#include "server/ops/metadata.h"
#include "store/catalog/replica.h"
#include "store/format/etag.h"
#include "store/read/reader.h"
#include "store/segments.h"
#include "store/write/changes.h"
#include "store/write/handover.h"
#include "store/write/staged.h"
#include "tensors/header.h"

#include <unistd.h>

#define ENTRY_HEADER_BYTES 56
#define READ_MAX_BYTES MIB

static tw_status count_bytes(void *context, slice bytes, tw_error *error)
{
    *(uint64_t *)context += bytes.size;
    return TW_OK;
}

static tw_status read_object(void *context, slice bucket, const object *o, tw_error *error)
{
    if (metadata_is_readable(o->facts.metadata)) {
        metadata_checksum(o->facts.metadata);
        metadata_value(o->facts.metadata, ENTRY_PARTS);
    }
    etag_format(&o->facts.etag, (char[ETAG_TEXT_BYTES]){0});
    extents_crc(o->extents);
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e) && e.size <= READ_MAX_BYTES;) {
        uint64_t size = 0;
        REQUIRE(reader_read(context, &e, count_bytes, &size, error) != TW_OK || size == e.size);
    }
    return TW_OK;
}

/* The store's own segment is the seed, since no other has blinded checksums. */
void fuzz_segment(slice input)
{
    static int fd = -1;
    fuzz_blinds_checksums = true;
    tw_store *store = fuzz_store();
    if (fd < 0) {
        REQUIRE(rename("store/segments/0000000001.seg", "seed") == 0);
        REQUIRE(io_open(store->folder_fd, "segments/0000000001.seg", O_RDWR | O_CREAT, &fd) == 0);
    }
    REQUIRE(io_write(fd, input.data, input.size, 0) == 0 && ftruncate(fd, (off_t)input.size) == 0);
    reader r = {.store = store};
    segment_walk(store, 1, read_object, &r, &(tw_error){0});
    reader_close(&r);
}

static tw_status ignore(void *context, const object *o, tw_error *error)
{
    return TW_OK;
}

/* An entry's changes, and then all that a node reads back. */
void fuzz_log(slice input)
{
    static catalog *c;
    if (!c) {
        REQUIRE(catalog_open(".", true, &c, NULL) == TW_OK);
        REQUIRE(catalog_create_shared(c, NULL) == TW_OK);
    }
    tw_error error;
    REQUIRE(catalog_begin(c, true, NULL) == TW_OK);
    catalog_replay(c, slice_from(input, MIN(input.size, ENTRY_HEADER_BYTES)), &error);
    buffer found = {0};
    catalog_rows objects = {0};
    char end[KEY_MAX_BYTES + 2];
    catalog_buckets(c, &found, &error);
    for (size_t i = 0; i < BUFFER_COUNT(found, bucket_info); i++) {
        key_range all = key_range_of(slice_of(""), false, 100, end);
        if (catalog_scan(c, BUFFER_ITEMS(found, bucket_info)[i].id, all, &objects, &error) ==
            TW_OK) {
            rows_visit(&objects, ignore, NULL, &error);
        }
    }
    buffer_clear(&found);
    catalog_remote_segments(c, 0, UINT32_MAX, &found, &error);
    catalog_fact(c, FACT_KEYS, &(int64_t){0}, &found, &error);
    catalog_end(c, TW_CANCELLED, NULL);
    buffer_free(&found);
    buffer_free(&objects.data);
}

static tw_status apply_and_cancel(void *changes, transaction *t, tw_error *error)
{
    staged_change c;
    for (cursor from = {*(slice *)changes, false}; staged_next(&from, &c);) {
        REQUIRE(transaction_put_record(t, c.name, c.record, c.expected, error) == TW_OK);
    }
    return fail_cancelled(error);
}

/* Whatever the parser takes, a commit can apply. */
void fuzz_handover(slice input)
{
    fuzz_blinds_checksums = true;
    handover h;
    tw_error error;
    if (handover_parse(input, &h, &error) == TW_OK) {
        REQUIRE(transaction_run(fuzz_store(), apply_and_cancel, &h.changes, &error) ==
                TW_CANCELLED);
    }
}

/* The input is the header's text, a zero byte, and the data. */
void fuzz_safetensors(slice input)
{
    buffer file = {0};
    const char *zero = input.size > 0 ? memchr(input.data, 0, input.size) : NULL;
    uint64_t length = zero ? (uint64_t)(zero - input.data) : 0;
    buffer_append(&file, &length, zero ? sizeof length : 0);
    buffer_add(&file, input);
    uint64_t end = 0;
    file_header header = {0};
    tw_error error;
    slice start = {buffer_text(&file), file.size};
    if (header_measure(start, file.size, &end, &error) == TW_OK &&
        header_parse((slice){file.data, end}, file.size, &header, &error) == TW_OK) {
        for (size_t i = 0; i < BUFFER_COUNT(header.entries, header_entry); i++) {
            const header_entry *e = &BUFFER_ITEMS(header.entries, header_entry)[i];
            REQUIRE(e->first <= e->end && e->end <= file.size - end);
        }
        /* Whatever the scanner takes, the JSON library takes alike. */
        file_header loaded = {0};
        slice text = {file.data + HEADER_LENGTH_BYTES, end - HEADER_LENGTH_BYTES};
        REQUIRE(header_load(text, &loaded, &error) == TW_OK &&
                slice_equal(buffer_slice(&loaded.text), buffer_slice(&header.text)) &&
                loaded.lengths.size == header.lengths.size);
        header_free(&loaded);
    }
    header_free(&header);
    buffer_free(&file);
}

void fuzz_npy(slice input)
{
    array_type t;
    uint64_t header_bytes = 0;
    if (npy_parse(input, &t, &header_bytes, &(tw_error){0}) == TW_OK) {
        REQUIRE(header_bytes <= input.size && t.rank <= COUNT_OF(t.shape) && t.dtype);
        array_bytes(&t);
        array_text(&t, (char[ARRAY_TEXT_BYTES]){0});
    }
}
