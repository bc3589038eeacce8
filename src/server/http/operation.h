/* What describes one of S3's operations. routes.c lists them all. */
#pragma once

#include "base/base.h"
#include "server/http/codes.h"

typedef struct request request;

/* The kind of thread that runs a step. */
typedef enum place {
    ON_LOOP, /* and if that would wait, on a reader */
    ON_READER,
    ON_WRITER,
    ON_COMMITTER, /* within a transaction; it must refuse before it changes anything */
    ON_SYNCER,
    ON_RDMA, /* see rdma/workers.h */
} place;

typedef s3_code step_fn(request *r);

typedef enum level {
    AT_SERVICE,
    AT_BUCKET,
    AT_OBJECT,
    AT_OWN_ROUTE, /* no part of S3 */
} level;

typedef enum body_kind {
    BODY_NONE,
    BODY_DOCUMENT,
    BODY_PARTS, /* a document, but x-amz-checksum- headers speak of the object that it lists */
    BODY_OBJECT,
} body_kind;

/* A public bucket, or a policy, can meet those marked * for anybody. */
typedef enum need {
    NEED_NOTHING,
    NEED_KEY,       /* any valid one */
    NEED_ANY_RIGHT, /* some right somewhere in the bucket; the operation checks each object */
    NEED_ANY_RIGHT_PUBLIC, /* the same, * */
    NEED_READ,             /* of the object */
    NEED_READ_PUBLIC,      /* the same, * */
    NEED_LIST,             /* read, of all with the prefix, * */
    NEED_LIST_UPLOADS,     /* write, of all with the prefix */
    NEED_WRITE,            /* of the object, or of the whole bucket */
    NEED_BOTH,             /* read and write, likewise */
} need;

typedef struct operation {
    const char *name;
    const char *method;
    const char *selector; /* a parameter that must be there, or NULL */
    level level;
    need need;
    step_fn *run;
    place place;
    body_kind body;
    step_fn *begin;        /* on the loop, before the body; or NULL */
    const char *parameter; /* another that a change takes, or NULL */
    bool copies;           /* x-amz-copy-source must be there */
    bool only_reads;       /* although it is a POST */
    bool sends_by_rdma;    /* if the client asks for that */
    bool by_form;          /* the body is a form, which holds the key and the signature */
} operation;
