/* Putting a reply together. */
#pragma once

#include "s3/protocol/xml.h"
#include "server/http/request.h"

/* The one account that owns everything. */
#define OWNER "tensorwell"

void reply_header(request *r, const char *name, slice value);
void reply_header_word(request *r, const char *name, const char *value);
void reply_header_number(request *r, const char *name, uint64_t value);
void reply_header_time(request *r, const char *name, int64_t time_ns);
void reply_header_etag(request *r, const etag *tag);

/* For a value that is written in pieces, to the buffer that the first returns. */
buffer *reply_header_begin(request *r, slice name);
void reply_header_end(request *r);

/* Starts the body as an XML document, which the caller closes. */
buffer *reply_document(request *r, const char *root);

/* A <Key> that only repeats the request's. It is left out if no XML parser would take it. */
void xml_key(buffer *out, slice key);
void xml_etag(buffer *out, const etag *tag);
void xml_owner(buffer *out, const char *name);

/* NoSuchKey, with the key in its document. */
s3_code fail_no_key(request *r, slice key);

/* Drops all that has been put together, for a step that starts again. */
void reply_clear(reply *p);

/* Makes the reply the document for `r->code`, and reports a failure that is the server's. */
void reply_error(request *r);
void reply_report(const request *r);

void reply_free(reply *p);
