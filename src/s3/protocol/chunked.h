/* Takes the aws-chunked framing off a body, as its pieces arrive, and checks its signatures.
 *
 *     SIZE[;chunk-signature=HEX] CRLF BYTES CRLF ... 0[;chunk-signature=HEX] CRLF
 *     [x-amz-checksum-KIND:BASE64 CRLF] [x-amz-trailer-signature:HEX CRLF] CRLF
 *
 * A chunk's bytes come out before its signature can be checked, so none of them may be used until
 * chunked_finish has passed. */
#pragma once

#include "s3/protocol/sigv4.h"

#define CHUNKED_LINE_BYTES 160

typedef enum chunked_result {
    CHUNKED_OK,
    CHUNKED_MALFORMED,
    CHUNKED_BAD_TRAILER,
    CHUNKED_BAD_SIGNATURE,
    CHUNKED_CUT_SHORT,
} chunked_result;

/* Zero decodes an unsigned body. */
typedef struct chunked {
    checksum trailer; /* what the trailer gave, if it gave one */

    enum {
        CHUNKED_SIZE,
        CHUNKED_DATA,
        CHUNKED_DATA_END,
        CHUNKED_TRAILER
    } state;
    uint64_t left; /* of this chunk */
    unsigned trailer_lines;
    char line[CHUNKED_LINE_BYTES];
    size_t line_size;

    bool is_signed;
    bool awaits_signature; /* of the trailer */
    signer signer;
    hasher sha256;
    buffer context;
    char previous[SIGNATURE_DIGITS];
    char claimed[SIGNATURE_DIGITS];
} chunked;

/* Demands signatures that continue the request's. False if memory runs out. */
bool chunked_expect_signatures(chunked *c, const signer *key, slice time, slice scope,
                               const char seed[SIGNATURE_DIGITS]);

/* Decodes in place, and lowers `*size` to the bytes that remain. */
chunked_result chunked_decode(chunked *c, char *data, size_t *size);

chunked_result chunked_finish(const chunked *c);
void chunked_close(chunked *c);
