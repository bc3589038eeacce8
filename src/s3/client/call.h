/* One request to a server, one attempt at a time: sending it, and taking its reply. */
#pragma once

#include "base/object_read.h"
#include "s3/client/client.h"
#include "s3/client/poller.h"
#include "s3/protocol/window.h"

/* User metadata by which a multipart upload knows its own object. */
#define UPLOAD_MARK_HEADER "x-amz-meta-tensorwell-upload"

typedef enum call_kind {
    CALL_DOCUMENT, /* the reply goes to `document` */
    CALL_PROBE,    /* learns an object's size and ETag. HEAD would not say why it failed */
    CALL_READ,     /* one range of the object, which covers `reads` */
    CALL_BATCH,    /* `body` names `reads`, as in packed.h */
    CALL_CHANGE,   /* `method`, with `payload`; the reply goes to `document` */
} call_kind;

/* For calls whose bytes move by RDMA. Each gets one attempt, as the server may still be at work on
 * that when another starts. */
typedef struct s3_windowed {
    window_name whole;
    event_source events;
    unsigned unanswered; /* calls for which the server may still use the window */
} s3_windowed;

typedef struct s3_call {
    /* The request. Its buffers start empty. */
    size_t number;
    call_kind kind;
    buffer key;
    buffer etag; /* without quotes */
    uint64_t object_size;
    field query[6];
    size_t query_count;
    buffer body;
    const char *method;
    slice payload;
    slice crc32c;        /* in base64; if given, it vouches for the payload in place of a SHA-256 */
    bool tests_checksum; /* a wrong checksum is no reason to try again */
    bool only_new;       /* the write must fail if the key exists */
    bool impatient;      /* a 429 is final */
    slice mark;          /* for UPLOAD_MARK_HEADER, or empty */
    char header[64];     /* one more line, or empty */
    slice more_headers; /* to sign: up to MORE_HEADERS_MAX of "name:value", in lower case, each with
                           a NUL */
    bool keeps_fields;  /* whether or not the protocol does */
    uint64_t document_max;
    const object_read *reads; /* none is empty */
    size_t read_count;
    s3_windowed *windowed; /* or NULL */
    buffer window_name;

    /* For protocols that follow redirects. */
    buffer location; /* the URL to ask, if it is not the key's own */
    unsigned redirects;
    bool just_redirected;

    /* What has arrived. A CALL_READ goes on from there after a failure. */
    const object_read *next_read;
    uint32_t next_filled;
    uint64_t position; /* in the object, or in a batch's reply */
    uint64_t end;
    hasher hasher;
    checksum expected; /* CHECKSUM_NONE if the server gave none */

    /* The current attempt. */
    s3_client *client;
    const call_protocol *protocol;
    CURL *handle;
    struct curl_slist *headers;
    uint64_t generation;
    uint64_t received_bytes;
    long status;
    int64_t date_s; /* or 0 */
    bool accepted;  /* the body is the objects' bytes */
    bool hangs_up;  /* the body goes on past what is wanted */
    bool hung_up;
    int64_t pause_ns; /* that the server asks for, before the next attempt */
    bool is_packed;
    bool sent_md5;
    uint64_t range_first;
    uint64_t range_total;
    checksum announced;
    buffer reply_etag;
    buffer reply_region;
    buffer reply_mark;
    buffer reply_fields; /* if the protocol keeps them: each line, with a NUL */
    buffer document;
    buffer scratch;
    tw_error fault; /* why we hung up on the reply, or TW_OK */
    char problem[CURL_ERROR_SIZE];
} s3_call;

typedef enum verdict {
    VERDICT_FINAL,     /* success, or a failure that would only repeat */
    VERDICT_RETRY,     /* after a pause */
    VERDICT_THROTTLED, /* after a pause, and with fewer calls at once */
    VERDICT_STALLED,
    VERDICT_ADJUSTED,   /* at once: the region or the credentials have changed */
    VERDICT_REDIRECTED, /* at once, and it counts as no failure */
} verdict;

/* What S3 and plain HTTP do differently. */
struct call_protocol {
    bool keeps_fields;

    /* Brings the target up to date, sets the handle's URL, and puts the headers in `scratch`. */
    tw_status (*write_request)(s3_call *c, s3_target *t, interrupter stop, tw_error *error);

    /* Looks at the headers of a 2xx, before its body. It sets `fault` to refuse the reply. */
    void (*check_reply)(s3_call *c);

    /* Sets the outcome's status, also on success. */
    verdict (*judge)(s3_call *c, const s3_target *t, CURLcode result, tw_error *outcome);
};

tw_status call_write_s3_request(s3_call *c, s3_target *t, interrupter stop, tw_error *error);
void call_check_s3_reply(s3_call *c);

/* Empties the request. Start a call with only `client` and `protocol` set. */
void call_reset(s3_call *c, size_t number);

/* Makes it a batch of the items in `body`. */
void call_as_batch(s3_call *c);
void call_through_window(s3_call *c, s3_windowed *windowed, uint64_t offset, uint64_t size);

/* Forgets what has arrived. */
void call_rewind(s3_call *c);

/* Makes `handle` ready for an attempt. */
tw_status call_begin(s3_call *c, s3_target *t, interrupter stop, tw_error *error);

/* The value of a header that the protocol has kept, or nothing. */
slice call_field(const s3_call *c, const char *name);

/* The reply, without the white space that kept its connection alive. */
static inline slice call_document(s3_call *c)
{
    const char *text = buffer_text(&c->document);
    return slice_of(text + strspn(text, " \t\r\n"));
}

/* The bytes that the attempt has moved, either way. */
uint64_t call_progress(const s3_call *c);

#define call_fail_changed(error)                                                                   \
    fail(error, TW_CHANGED, "the object has changed since it was listed")

void call_close(s3_call *c);
