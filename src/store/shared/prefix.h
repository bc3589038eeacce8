/* The client for the objects under a shared store's prefix, for any thread. Every call ends within
 * a deadline. A name is a key without the prefix. */
#pragma once

#include "s3/client/listing.h"
#include "store/format/url.h"

#define PREFIX_NAME_BYTES 64
#define ID_BYTES 16
#define LEASE_FOLDER "readers/"

typedef struct s3_prefix {
    s3_client *client;
    char address[KEY_MAX_BYTES]; /* with no '/' at its end */
    char prefix[KEY_MAX_BYTES];
    _Atomic int64_t now_s; /* S3's clock, by its latest reply */
    atomic_int checks_crc; /* 1 or -1, once that has been tried */

    pthread_mutex_t mutex;
    struct pooled_session *idle; /* these two are under `mutex` */
    unsigned idle_count;
} s3_prefix;

/* Zeros may be closed too. */
tw_status prefix_open(s3_prefix *p, const char *address, tw_error *error);
void prefix_close(s3_prefix *p);
void prefix_after_fork(s3_prefix *p);

/* Turns TW_NOT_FOUND into TW_IO. To a store's callers, the former means that the store or one of
 * its buckets has not been made. */
tw_status not_as_absence(tw_status status, tw_error *error);

tw_status random_id(uint8_t id[ID_BYTES], tw_error *error);

/* The longest that a small request may take, with its retries. */
int64_t prefix_patience_ns(const s3_prefix *p);

typedef struct prefix_read {
    char name[PREFIX_NAME_BYTES];
    uint64_t first;
    uint64_t size; /* 0 for all of it. The reply ends where the object does */

    /* Out. The caller frees `data`. */
    bool found;
    buffer data;
    int64_t date_s; /* of the reply, or 0 */
} prefix_read;

/* All at once. */
tw_status prefix_get(s3_prefix *p, prefix_read *reads, size_t count, tw_error *error);

/* Gives TW_CHANGED if the name is taken, perhaps by an attempt of this call whose reply was lost.
 */
tw_status prefix_create(s3_prefix *p, const char *name, slice data, int64_t *date_s,
                        tw_error *error);

/* Sends the conditional write of prefix_create for a name that is taken, so TW_CHANGED shows that
 * the S3 back end heeds the condition. If `impatient`, a 429 gives TW_TIMEOUT at once. */
tw_status prefix_try_condition(s3_prefix *p, const char *name, slice data, bool impatient,
                               tw_error *error);

/* A new name in LEASE_FOLDER. With an `ending` that starts with '/', it names a probe: an object
 * that tests the S3 back end. Each node needs its own, because some back ends take only one write a
 * second to a key. A probe that a killed node leaves is collected as an empty lease. */
tw_status prefix_name_lease(const char *ending, char name[PREFIX_NAME_BYTES], tw_error *error);
bool prefix_is_probe(const char *name);

tw_status prefix_put(s3_prefix *p, const char *name, slice data, tw_error *error);
tw_status prefix_delete(s3_prefix *p, const char *name, tw_error *error);

typedef struct prefix_object {
    char name[PREFIX_NAME_BYTES];
    uint64_t size;
    int64_t modified_s;
} prefix_object;

/* Appends the objects whose names start with `folder`, in order; with `limit`, only so many. */
tw_status prefix_list(s3_prefix *p, const char *folder, size_t limit, buffer *found,
                      tw_error *error);
