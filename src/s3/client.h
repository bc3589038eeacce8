/* A client of one bucket: what all its threads share. Requests go through a session. */
#pragma once

#include "s3/endpoint.h"
#include "s3/providers.h"

#include <pthread.h>

typedef struct s3_counts {
    _Atomic uint64_t requests;
    _Atomic uint64_t retries;
    _Atomic uint64_t bytes; /* of objects, received */
} s3_counts;

typedef struct s3_client {
    /* Set at open. */
    char *bucket; /* empty to list the buckets */
    char *url;    /* NULL for AWS */
    char *ca_bundle;
    bool bucket_in_host;
    bool unsigned_requests;
    bool requester_pays;
    bool notes_dates;
    bool checks_replies; /* against the checksums that the server gives */
    unsigned attempts;
    int64_t stall_ns;

    s3_counts counts;
    atomic_bool answered;      /* S3 has, so a failure to connect may pass */
    atomic_bool is_tensorwell; /* by its replies */
    atomic_bool is_minio;
    atomic_bool is_google;
    atomic_bool needs_md5; /* on every write, as a bucket with Object Lock does */
    atomic_bool refuses_batches;
    atomic_bool offers_rdma;

    /* These change under `mutex`. */
    _Atomic uint64_t generation;
    _Atomic int64_t renew_at_s;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    settings settings;
    credentials credentials;
    char region[REGION_BYTES];
} s3_client;

/* One session's copy of what may change. Starts as zeros. */
typedef struct s3_target {
    uint64_t generation;
    credentials credentials;
    char region[REGION_BYTES];
    const char *scheme;
    buffer host;
    buffer path; /* the bucket's, with no '/' at its end */
    request_signer signer;
} s3_target;

bool s3_is_address(const char *text);

/* The key points into the address, and is taken as written. An error does not quote the
 * address, which some people put a password in. */
tw_status s3_open(const char *address, s3_client **opened, slice *key, tw_error *error);

/* The same, for an address that must name one object. */
tw_status s3_open_object(const char *address, s3_client **opened, slice *key, tw_error *error);
void s3_close(s3_client *c);

/* In the child of a fork, where a thread that is gone may have held the client. */
tw_status s3_after_fork(s3_client *c, tw_error *error);

/* Brings a target up to date. It gets credentials that are missing or about to expire. */
tw_status s3_update_target(s3_client *c, s3_target *t, interrupter stop, tw_error *error);
void s3_target_free(s3_target *t);

/* What a reply to a request of that generation has taught. */
void s3_move_region(s3_client *c, slice region);
void s3_expire_credentials(s3_client *c, uint64_t generation);
