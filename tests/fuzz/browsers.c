/* What browsers and their pages' owners send to the server. */
#include "fuzz.h"

#include "server/auth/policy.h"
#include "server/exchange.h"
#include "server/http/form.h"
#include "server/ops/cors.h"
#include "server/ops/post.h"

/* As if the signature were right. */
static s3_code admit(request *r)
{
    static const access_key anybody;
    r->key = &anybody;
    r->payload.size = r->form->least_file_bytes;
    return post_take_fields(r);
}

static s3_code receive_in_steps(slice body, size_t step, buffer *file)
{
    static service s;
    field type = {SLICE("content-type"), SLICE("multipart/form-data; boundary=B")};
    request r = {&s,
                 .name = {SLICE("data"), SLICE("")},
                 .headers = &type,
                 .header_count = 1,
                 .operation = &(operation){.body = BODY_OBJECT},
                 .payload.wire_size = body.size};
    s3_code code = form_open(&r, admit);
    while (code == S3_OK && body.size > 0) {
        slice piece = {body.data, MIN(step, body.size)};
        code = form_receive(&r, &piece);
        body = slice_from(body, (size_t)(piece.data - body.data));
        if (code == S3_OK && r.next) {
            r.next = NULL;
            code = admit(&r);
        }
    }
    code = code == S3_OK ? form_finish(&r) : code;
    buffer_set(file, buffer_slice(&r.payload.data));
    request_close(&r);
    return code;
}

/* The outcome must not depend on where the network cuts the body. */
void fuzz_form(slice input)
{
    size_t step = 1 + (input.size > 0 ? (uint8_t)*input.data : 0);
    slice body = slice_from((slice){input.data, MIN(input.size, MIB / 2)}, input.size > 0);
    buffer files[2] = {0};
    bool whole = receive_in_steps(body, SIZE_MAX, &files[0]) == S3_OK;
    REQUIRE((receive_in_steps(body, step, &files[1]) == S3_OK) == whole);
    REQUIRE(!whole || slice_equal(buffer_slice(&files[0]), buffer_slice(&files[1])));
    buffer_free(&files[0]);
    buffer_free(&files[1]);
}

/* A bucket's policy, or its CORS rules. */
void fuzz_settings(slice input)
{
    request r = {0};
    if (policy_translate(input, slice_of("data"), &r.metadata, NULL) == TW_OK) {
        REQUIRE(policy_allows(buffer_slice(&r.metadata), PUBLIC_LOCATE, slice_of("")) ||
                memmem(input.data, input.size, "Condition", strlen("Condition")));
    }
    buffer_set(&r.payload.data, input);
    REQUIRE(put_cors(&r) != S3_OK || metadata_value(buffer_slice(&r.metadata), ENTRY_CORS).data);
    request_close(&r);
}
