/* The body of an upload by form: multipart/form-data, with some fields and then one file.
 *
 * Terms
 *   delimiter  A line end, two hyphens and the boundary. One stands before each part.
 *   head       All before the file's first byte. It holds the fields, and so the signature.
 *   tail       The body's last FORM_TAIL_BYTES, or all after the head if that is less.
 *
 * The head is gathered and parsed first, and then a step of the caller's admits the request. The
 * spool needs to know how many bytes will come, but fields that follow the file hide where it ends.
 * So it is promised only the bytes between the head and the tail, which are passed on as they come.
 * The tail is kept until the end, when the file's part of it is added to the promise. */
#pragma once

#include "server/http/request.h"

#define FORM_HEAD_BYTES (32 * KIB)
#define FORM_TAIL_BYTES (32 * KIB)
#define FORM_FIELDS_MAX 64
#define FORM_DELIMITER_BYTES 74

typedef struct form {
    /* Once the head is parsed. These point into it. */
    field fields[FORM_FIELDS_MAX]; /* with names in lower case */
    size_t field_count;
    slice file_name;
    uint64_t least_file_bytes;

    /* Whoever admits the request sets these. */
    uint64_t min_bytes;
    uint64_t max_bytes;
    buffer key;
    buffer tags;
    field headers[FORM_FIELDS_MAX + 1];

    step_fn *admit;
    buffer delimiter;
    buffer head;
    bool has_head;
    uint64_t passed_bytes;
    buffer tail; /* after `seam_bytes` of what was passed on, in which a delimiter could start */
    size_t seam_bytes;
} form;

/* Sets `r->form`, from the headers. `admit` runs on the loop once the fields are there. */
s3_code form_open(request *r, step_fn *admit);

/* As payload_receive, but it may take only a part of `*bytes` without naming a step. */
s3_code form_receive(request *r, slice *bytes);

/* After the body's last byte, and before payload_finish. */
s3_code form_finish(request *r);

static inline slice form_field(const form *f, const char *name)
{
    return field_find(f->fields, f->field_count, slice_of(name));
}

void form_close(form *f);
