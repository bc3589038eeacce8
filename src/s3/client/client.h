/* One user's handle on a bucket, with that user's statistics. Requests go through a session.
 *
 * Opening one reads the settings, and is cheap: the process keeps credentials and regions in an
 * account, connections in pollers, and what it knows of an endpoint in a service. */
#pragma once

#include "s3/client/account.h"
#include "s3/client/outage.h"

#include <pthread.h>

typedef struct s3_counts {
    _Atomic uint64_t requests;
    _Atomic uint64_t retries;
    _Atomic uint64_t bytes; /* of objects, received */
} s3_counts;

typedef struct call_protocol call_protocol;

typedef struct s3_client {
    /* Set at open. */
    const call_protocol *protocol; /* NULL for S3. Any other has no account and no bucket */
    void *protocol_state;
    settings settings;
    s3_account *account;
    s3_service *endpoint;
    char *bucket; /* empty to list the buckets */
    char *url;    /* NULL for AWS */
    char *ca_bundle;
    bool bucket_in_host;
    bool unsigned_requests;
    bool requester_pays;
    bool notes_dates;
    bool checks_replies; /* against the checksums that the server gives */
    bool attempts_given; /* so they are made even after the wait for an outage */
    unsigned attempts;
    int64_t outage_ns; /* how long one is waited for */
    int64_t stall_ns;

    s3_counts counts;
    atomic_bool answered;      /* S3 has, if only with a refusal */
    atomic_bool is_tensorwell; /* by its replies */
    atomic_bool is_minio;
    atomic_bool is_google;
    atomic_bool refuses_batches;
    atomic_bool offers_rdma;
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

/* A client of a server that is not S3. Its calls are tried again and waited for as S3's are. */
tw_status s3_open_other(const call_protocol *protocol, void *state, const char *url,
                        s3_client **opened, tw_error *error);
void s3_close(s3_client *c);

static inline bool s3_waits_out(const s3_client *c)
{
    return c->outage_ns > 0 && c->endpoint->answered;
}

/* Brings a target up to date. It gets credentials that are missing or about to expire. */
tw_status s3_update_target(s3_client *c, s3_target *t, interrupter stop, tw_error *error);
void s3_target_free(s3_target *t);
