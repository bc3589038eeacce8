#include "base/decompress.h"

#include <errno.h>
#include <iconv.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <zstd.h>

/* `zstd --long=31`, which Pushshift's dumps use. The window is touched only as it fills. */
#define ZSTD_WINDOW_LOG_MAX 31

/* ISA-L counts in 32 bits. */
#define STEP_BYTES_MAX GIB

#define UTF16_PAIR_BYTES 4

struct codec {
    const char *name;
    bool (*open)(decompressor *d);
    void (*reset)(decompressor *d);
    void (*close)(decompressor *d);

    /* Sets `in_frame`, and returns what is wrong or NULL. */
    const char *(*run)(decompressor *d, slice *input, char *to, size_t room, size_t *made);
};

struct decompressor {
    const codec *codec;
    void *state;
    bool in_frame;

    /* A UTF-16 character that the last input held only in part. */
    char partial[UTF16_PAIR_BYTES];
    size_t partial_size;
};

/* ---- gzip and deflate ---- */

static void reset_inflate(decompressor *d)
{
    struct inflate_state *z = d->state;
    isal_inflate_init(z);
    z->crc_flag = d->codec == &deflate_codec ? ISAL_DEFLATE : ISAL_GZIP;
}

static bool open_inflate(decompressor *d)
{
    return (d->state = malloc(sizeof(struct inflate_state))) != NULL;
}

static void close_inflate(decompressor *d)
{
    free(d->state);
}

static const char *run_inflate(decompressor *d, slice *input, char *to, size_t room, size_t *made)
{
    struct inflate_state *z = d->state;
    if (!d->in_frame) {
        /* Tapes and some uploaders pad a gzip file with zeros. */
        while (d->codec == &gzip_codec && input->size > 0 && input->data[0] == 0) {
            *input = slice_from(*input, 1);
        }
        if (input->size == 0) {
            return NULL;
        }
        if (d->codec == &gzip_codec && input->data[0] != '\x1f') {
            return "other bytes follow it";
        }
        reset_inflate(d);
    }
    z->next_in = (uint8_t *)input->data;
    z->avail_in = (uint32_t)MIN(input->size, STEP_BYTES_MAX);
    z->next_out = (uint8_t *)to;
    z->avail_out = (uint32_t)MIN(room, STEP_BYTES_MAX);
    int result = isal_inflate(z);
    *input = slice_from(*input, (size_t)((const char *)z->next_in - input->data));
    *made = (size_t)((char *)z->next_out - to);
    d->in_frame = z->block_state != ISAL_BLOCK_FINISH;
    if (result == ISAL_INCORRECT_CHECKSUM) {
        return "its checksum does not match";
    }
    return result == ISAL_DECOMP_OK ? NULL : "it does not decode";
}

const codec gzip_codec = {"gzip", open_inflate, reset_inflate, close_inflate, run_inflate};
const codec deflate_codec = {"deflate", open_inflate, reset_inflate, close_inflate, run_inflate};

bool decompressor_may_save(const decompressor *d)
{
    return d->codec == &gzip_codec;
}

/* A block depends only on the 32 KiB before it. The state is the member's checksum and size so far,
 * the bits and then the bytes of the block's header that have been taken, and that history. */
bool decompressor_save(const decompressor *d, buffer *state)
{
    const struct inflate_state *z = d->state;
    if (!decompressor_may_save(d) || z->block_state != ISAL_BLOCK_HDR || z->read_in_length < 0 ||
        z->read_in_length >= 64 || z->tmp_out_processed != z->tmp_out_valid) {
        return false;
    }
    size_t history = MIN((size_t)z->tmp_out_valid, ISAL_DEF_HIST_SIZE);
    buffer_put_varint(state, z->crc);
    buffer_put_varint(state, z->total_out);
    buffer_put_varint(state, (uint64_t)z->read_in_length);
    buffer_put_varint(state, z->read_in & ~(UINT64_MAX << z->read_in_length));
    buffer_put_slice(state, (slice){(const char *)z->tmp_in_buffer, (size_t)z->tmp_in_size});
    buffer_append(state, z->tmp_out_buffer + z->tmp_out_valid - history, history);
    return true;
}

tw_status decompressor_restore(decompressor *d, slice state, tw_error *error)
{
    struct inflate_state *z = d->state;
    cursor c = {state};
    isal_inflate_init(z);
    z->crc_flag = ISAL_GZIP_NO_HDR_VER;
    z->crc = (uint32_t)cursor_varint(&c);
    z->total_out = (uint32_t)cursor_varint(&c);
    z->read_in_length = (int32_t)(cursor_varint(&c) % 64);
    z->read_in = cursor_varint(&c);
    slice header = cursor_slice(&c);
    d->in_frame = true;
    size_t made = 0;
    if (c.failed || c.rest.size > ISAL_DEF_HIST_SIZE ||
        isal_inflate_set_dict(z, (uint8_t *)c.rest.data, (uint32_t)c.rest.size) != COMP_OK ||
        run_inflate(d, &header, &(char){0}, 1, &made) || z->block_state != ISAL_BLOCK_HDR) {
        return fail(error, TW_CORRUPT, "the saved state of a gzip stream is damaged");
    }
    return TW_OK;
}

/* ---- zstd ---- */

static bool open_zstd(decompressor *d)
{
    d->state = ZSTD_createDCtx();
    return d->state && !ZSTD_isError(ZSTD_DCtx_setParameter(d->state, ZSTD_d_windowLogMax,
                                                            ZSTD_WINDOW_LOG_MAX));
}

static void reset_zstd(decompressor *d)
{
    ZSTD_DCtx_reset(d->state, ZSTD_reset_session_only);
}

static void close_zstd(decompressor *d)
{
    ZSTD_freeDCtx(d->state);
}

static const char *run_zstd(decompressor *d, slice *input, char *to, size_t room, size_t *made)
{
    if (!d->in_frame && input->size == 0) {
        return NULL;
    }
    ZSTD_inBuffer in = {input->data, input->size};
    ZSTD_outBuffer out = {to, room};
    size_t result = ZSTD_decompressStream(d->state, &out, &in);
    *input = slice_from(*input, in.pos);
    *made = out.pos;
    d->in_frame = result != 0;
    return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

static const codec zstd_codec = {"zstd", open_zstd, reset_zstd, close_zstd, run_zstd};

/* By the frame header of RFC 8878. */
uint64_t codec_window_bytes(slice start)
{
    const uint8_t single_segment = 0x20;
    cursor c = {start};
    uint32_t numbers[2];
    cursor_copy(&c, numbers, sizeof numbers);
    if (numbers[0] == ZSTD_MAGIC_SKIPPABLE_START) {
        cursor_bytes(&c, numbers[1]);
        start = c.rest;
    }
    if (c.failed || start.size < sizeof numbers || codec_of(start) != &zstd_codec) {
        return 0;
    }
    /* A size that is not told is nearly UINT64_MAX. */
    uint64_t content_bytes = ZSTD_getFrameContentSize(start.data, start.size);
    uint8_t descriptor = (uint8_t)start.data[5];
    uint64_t window_bytes = (KIB << (descriptor >> 3)) / 8 * (8 + descriptor % 8U);
    return start.data[4] & single_segment ? content_bytes : MIN(content_bytes, window_bytes);
}

/* ---- UTF-16, which Windows PowerShell writes ---- */

static bool open_utf16(decompressor *d)
{
    iconv_t converter = iconv_open("UTF-8", d->codec->name);
    d->state = (intptr_t)converter == -1 ? NULL : converter;
    return d->state != NULL;
}

static void reset_utf16(decompressor *d)
{
    d->partial_size = 0;
}

static void close_utf16(decompressor *d)
{
    iconv_close(d->state);
}

/* Returns 0 or an errno value. */
static int convert(decompressor *d, slice *input, char *to, size_t room, size_t *made)
{
    char *out = to + *made;
    size_t left = room - *made;
    size_t result = iconv(d->state, (char **)&input->data, &input->size, &out, &left);
    *made = room - left;
    return result == (size_t)-1 ? errno : 0;
}

static const char *run_utf16(decompressor *d, slice *input, char *to, size_t room, size_t *made)
{
    int code = 0;
    while (d->partial_size > 0) {
        code = convert(d, &(slice){d->partial, d->partial_size}, to, room, made);
        if (code == 0) {
            d->partial_size = 0;
        } else if (code == EINVAL && input->size > 0 && d->partial_size < sizeof d->partial) {
            d->partial[d->partial_size++] = input->data[0];
            *input = slice_from(*input, 1);
        } else {
            break;
        }
    }
    if (d->partial_size == 0 && input->size > 0) {
        code = convert(d, input, to, room, made);
        if (code == EINVAL && input->size < sizeof d->partial) {
            d->partial_size = input->size;
            memcpy(d->partial, input->data, input->size);
            *input = slice_from(*input, input->size);
        }
    }
    /* Only the start of the file says that it is UTF-16, so nothing can go on from elsewhere. */
    d->in_frame = true;
    return code == EILSEQ ? "it has half of a surrogate pair" : NULL;
}

static const codec utf16le_codec = {"UTF-16LE", open_utf16, reset_utf16, close_utf16, run_utf16};
static const codec utf16be_codec = {"UTF-16BE", open_utf16, reset_utf16, close_utf16, run_utf16};

/* ---- Any codec ---- */

static const struct {
    slice magic;
    const codec *codec;
    const char *lacking;
} magics[] = {
    {SLICE("\x1f\x8b"), &gzip_codec},
    {SLICE("\x28\xb5\x2f\xfd"), &zstd_codec},
    {SLICE("\x50\x2a\x4d\x18"), &zstd_codec}, /* the skippable frame that pzstd starts with */
    {SLICE("\xff\xfe"), &utf16le_codec},
    {SLICE("\xfe\xff"), &utf16be_codec},
    {SLICE("\xfd\x37zXZ"), NULL, "xz"},
    {SLICE("BZh91AY&SY"), NULL, "bzip2"},
    {SLICE("\x04\x22\x4d\x18"), NULL, "LZ4"},
    {SLICE("7z\xbc\xaf\x27\x1c"), NULL, "7-Zip"},
    {SLICE("\xff\x06\0\0sNaPpY"), NULL, "Snappy"},
};

const codec *codec_of(slice start)
{
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        if (slice_starts_with(start, magics[i].magic)) {
            return magics[i].codec;
        }
    }
    return NULL;
}

const char *codec_lacking(slice start)
{
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        if (slice_starts_with(start, magics[i].magic)) {
            return magics[i].lacking;
        }
    }
    return NULL;
}

tw_status decompressor_open(const codec *c, decompressor **opened, tw_error *error)
{
    decompressor *d = *opened = calloc(1, sizeof *d);
    if (!d) {
        return fail_memory(error);
    }
    d->codec = c;
    if (!c->open(d)) {
        return fail(error, TW_NO_MEMORY, "cannot start to decode %s", c->name);
    }
    decompressor_reset(d);
    return TW_OK;
}

void decompressor_close(decompressor *d)
{
    if (d && d->state) {
        d->codec->close(d);
    }
    free(d);
}

void decompressor_reset(decompressor *d)
{
    d->in_frame = false;
    d->codec->reset(d);
}

tw_status decompressor_run(decompressor *d, slice *input, char *to, size_t room, size_t *made,
                           tw_error *error)
{
    *made = 0;
    const char *flaw = d->codec->run(d, input, to, room, made);
    return flaw ? fail(error, TW_CORRUPT, "the %s stream is damaged: %s", d->codec->name, flaw)
                : TW_OK;
}

bool decompressor_is_between_frames(const decompressor *d)
{
    return !d->in_frame;
}

tw_status decompressor_finish(const decompressor *d, tw_error *error)
{
    bool is_whole = d->codec->run == run_utf16 ? d->partial_size == 0 : !d->in_frame;
    return is_whole ? TW_OK
                    : fail(error, TW_CORRUPT, "the file is truncated: its %s stream ends early",
                           d->codec->name);
}
