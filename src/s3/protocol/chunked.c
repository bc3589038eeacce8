#include "s3/protocol/chunked.h"

#include "base/text.h"

#include <openssl/crypto.h>

#define SIZE_DIGITS_MAX 15
#define TRAILER_LINES_MAX 8

bool chunked_expect_signatures(chunked *c, const signer *key, slice time, slice scope,
                               const char seed[SIGNATURE_DIGITS])
{
    c->is_signed = true;
    memcpy(c->previous, seed, SIGNATURE_DIGITS);
    buffer_printf(&c->context, "%.*s\n%.*s\n", SLICE_ARG(time), SLICE_ARG(scope));
    return !c->context.failed && signer_copy_key(&c->signer, key);
}

/* Of what has been hashed since the last one. */
static chunked_result check_signature(chunked *c, bool trailer, slice claimed)
{
    checksum sha256;
    bool sound = !c->is_signed || (hasher_finish(&c->sha256, &sha256) &&
                                   sigv4_sign_chunk(&c->signer, buffer_slice(&c->context), trailer,
                                                    &sha256, c->previous) &&
                                   signature_equal(c->previous, claimed));
    return sound ? CHUNKED_OK : CHUNKED_BAD_SIGNATURE;
}

static void start_hash(chunked *c)
{
    hasher_start(&c->sha256, c->is_signed ? CHECKSUM_SHA256 : CHECKSUM_NONE);
}

static chunked_result take_size(chunked *c, slice line)
{
    slice digits = text_cut(&line, ';');
    if (digits.size == 0 || digits.size > SIZE_DIGITS_MAX) {
        return CHUNKED_MALFORMED;
    }
    for (size_t i = 0; i < digits.size; i++) {
        int digit = OPENSSL_hexchar2int((uint8_t)digits.data[i]);
        if (digit < 0) {
            return CHUNKED_MALFORMED;
        }
        c->left = c->left << 4 | (uint64_t)digit;
    }
    if (c->is_signed) {
        if (!text_skip(&line, "chunk-signature=") || line.size != SIGNATURE_DIGITS) {
            return CHUNKED_BAD_SIGNATURE;
        }
        memcpy(c->claimed, line.data, line.size);
    }
    start_hash(c);
    c->state = c->left > 0 ? CHUNKED_DATA : CHUNKED_TRAILER;
    return c->left > 0 ? CHUNKED_OK
                       : check_signature(c, false, (slice){c->claimed, SIGNATURE_DIGITS});
}

/* Clients differ in the blank lines that they put around these. */
static chunked_result take_trailer(chunked *c, slice line)
{
    if (++c->trailer_lines > TRAILER_LINES_MAX) {
        return CHUNKED_BAD_TRAILER;
    }
    if (line.size == 0) {
        return CHUNKED_OK;
    }
    slice name = text_cut(&line, ':');
    slice value = text_trim(line);
    if (text_matches(name, "x-amz-trailer-signature") && c->awaits_signature) {
        c->awaits_signature = false;
        return check_signature(c, true, value);
    }
    checksum_kind kind = checksum_kind_of(name, CHECKSUM_HEADER_PREFIX);
    if (kind == CHECKSUM_NONE || c->trailer.kind != CHECKSUM_NONE ||
        !checksum_decode(kind, value, &c->trailer)) {
        return CHUNKED_BAD_TRAILER;
    }
    c->awaits_signature = c->is_signed;
    start_hash(c);
    hasher_add(&c->sha256, slice_of(checksum_kinds[kind].header));
    hasher_add(&c->sha256, slice_of(":"));
    hasher_add(&c->sha256, value);
    hasher_add(&c->sha256, slice_of("\n"));
    return CHUNKED_OK;
}

static chunked_result take_line(chunked *c)
{
    slice line = {c->line, c->line_size};
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    c->line_size = 0;
    if (c->state != CHUNKED_DATA_END) {
        return (c->state == CHUNKED_SIZE ? take_size : take_trailer)(c, line);
    }
    c->state = CHUNKED_SIZE;
    return line.size > 0 ? CHUNKED_MALFORMED
                         : check_signature(c, false, (slice){c->claimed, SIGNATURE_DIGITS});
}

chunked_result chunked_decode(chunked *c, char *data, size_t *size)
{
    size_t end = *size;
    chunked_result result = CHUNKED_OK;
    *size = 0;
    for (size_t at = 0; at < end && result == CHUNKED_OK;) {
        if (c->state == CHUNKED_DATA) {
            size_t count = MIN(c->left, end - at);
            hasher_add(&c->sha256, (slice){data + at, count});
            memmove(data + *size, data + at, count);
            *size += count;
            at += count;
            c->left -= count;
            c->state = c->left > 0 ? CHUNKED_DATA : CHUNKED_DATA_END;
        } else if (data[at++] == '\n') {
            result = take_line(c);
        } else if (c->line_size < sizeof c->line) {
            c->line[c->line_size++] = data[at - 1];
        } else {
            result = CHUNKED_MALFORMED;
        }
    }
    return result;
}

chunked_result chunked_finish(const chunked *c)
{
    if (c->state != CHUNKED_TRAILER || c->line_size > 0) {
        return CHUNKED_CUT_SHORT;
    }
    return c->awaits_signature ? CHUNKED_BAD_SIGNATURE : CHUNKED_OK;
}

void chunked_close(chunked *c)
{
    signer_close(&c->signer);
    hasher_close(&c->sha256);
    buffer_free(&c->context);
}
