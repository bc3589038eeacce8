/* What a process keeps between calls for one set of settings: the credentials, and what servers
 * have said of their buckets. Clients whose variables and files say the same share one account. Any
 * thread may use it, and the child of a fork inherits it. */
#pragma once

#include "s3/credentials/chain.h"
#include "s3/protocol/endpoint.h"

typedef struct s3_account s3_account;

tw_status account_open(const settings *s, s3_account **opened, tw_error *error);
void account_close(s3_account *a);

/* Gets credentials if they are missing or about to expire. One thread asks for all. If the account
 * has had credentials before, an outage of their source is waited out for up to `outage_ns`. */
tw_status account_renew(s3_account *a, int64_t outage_ns, interrupter stop, tw_error *error);

/* It changes with the credentials, and with any region. */
uint64_t account_generation(const s3_account *a);

/* Returns the generation of the copy. It leaves `region` alone unless a server has named one. */
uint64_t account_copy(s3_account *a, const char *bucket, credentials *copy,
                      char region[REGION_BYTES]);

void account_move_region(s3_account *a, const char *bucket, slice region);

/* For a bucket that wants Content-MD5 on every write, as one with Object Lock does. */
void account_require_md5(s3_account *a, const char *bucket);
bool account_needs_md5(s3_account *a, const char *bucket);

/* A server says that the credentials of that generation have expired. */
void account_expire(s3_account *a, uint64_t generation);

/* A server has denied a request. Credentials that never expire, or the lack of any, may be out of
 * date, so the next client looks for them again. */
void account_doubt(s3_account *a);
