/* The zip format: the directory at a file's end, and the bytes of one entry. An .npz is a zip too.
 */
#pragma once

#include "base/buffer.h"
#include "base/decompress.h"

#define ZIP_LOCAL_HEADER_BYTES 30

enum {
    ZIP_STORED = 0,
    ZIP_DEFLATE = 8,
    ZIP_ZSTD = 93
};

typedef struct zip_entry {
    slice name; /* as it is stored; see member_name_of_zip */
    uint64_t offset;
    uint64_t span; /* the bytes from there on that hold its local header and its packed bytes */
    uint64_t packed_size;
    uint64_t size;
    uint32_t crc;
    uint16_t method;
    bool is_encrypted;
    bool is_link;
} zip_entry;

/* Start it with the first three fields. */
typedef struct zip_directory {
    uint64_t file_size;
    tw_status (*read)(void *context, uint64_t offset, size_t size, void *to, tw_error *error);
    void *context;

    buffer entries; /* a zip_entry each, in the order of their offsets */
    buffer text;    /* their names point into it */
} zip_directory;

tw_status zip_directory_read(zip_directory *z, tw_error *error);
void zip_directory_free(zip_directory *z);

/* TW_UNSUPPORTED for an entry that is encrypted, or packed by another method. */
tw_status zip_check_readable(const zip_entry *e, tw_error *error);

/* Keeps the decompressors between entries. Starts as zeros. */
typedef struct zip_unpacker {
    decompressor *deflate;
    decompressor *zstd;
} zip_unpacker;

/* Appends a readable entry's bytes to `to`, and verifies them. */
tw_status zip_unpack(zip_unpacker *u, const zip_entry *e, slice span, buffer *to, tw_error *error);
void zip_unpacker_close(zip_unpacker *u);
