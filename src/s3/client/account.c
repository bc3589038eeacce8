#include "s3/client/account.h"

#include "base/clock.h"
#include "base/fork.h"
#include "s3/client/outage.h"
#include "s3/protocol/http.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define ACCOUNTS_MAX 8
#define RENEW_EARLY_S 300
#define RENEW_AGAIN_S 30
#define POLL_NS (5 * NS_PER_MS)

typedef struct known_bucket {
    char bucket[256];
    char region[REGION_BYTES]; /* or empty */
    bool needs_md5;
} known_bucket;

struct s3_account {
    /* These change under `mutex`. */
    _Atomic uint64_t generation;
    _Atomic int64_t renew_at_s;

    /* Under `mutex`. The renewer alone changes the first two, so it reads them freely. */
    settings settings;
    credentials credentials;
    bool refused; /* a server has called them expired */
    bool doubted;
    buffer buckets; /* of known_bucket */
    unsigned holders;
    unsigned renewer;  /* 1 + the fork generation in which a thread is renewing, or 0 */
    int64_t failed_ns; /* when the latest renewal that failed ended */
    tw_error failure;
};

/* For all accounts. It is never held while waiting. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static s3_account *kept[ACCOUNTS_MAX]; /* the latest first; each counts as a holder */

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

FORK_HOOK(.before = lock, .in_parent = unlock, .in_child = unlock)

static void release(s3_account *a)
{
    if (a && --a->holders == 0) {
        settings_free(&a->settings);
        credentials_free(&a->credentials);
        buffer_free(&a->buckets);
        free(a);
    }
}

static s3_account *make_account(const settings *s)
{
    s3_account *a = calloc(1, sizeof *a);
    if (!a) {
        return NULL;
    }
    a->generation = a->holders = 1;
    buffer_set(&a->settings.variables, buffer_slice(&s->variables));
    buffer_set(&a->settings.entries, buffer_slice(&s->entries));
    if (a->settings.variables.failed || a->settings.entries.failed) {
        release(a);
        return NULL;
    }
    return a;
}

static bool has_settings(const s3_account *a, const settings *s)
{
    return a && slice_equal(buffer_slice(&a->settings.variables), buffer_slice(&s->variables)) &&
           slice_equal(buffer_slice(&a->settings.entries), buffer_slice(&s->entries));
}

tw_status account_open(const settings *s, s3_account **opened, tw_error *error)
{
    lock();
    size_t at = 0;
    while (at < ACCOUNTS_MAX - 1 && !has_settings(kept[at], s)) {
        at++;
    }
    s3_account *a = kept[at];
    if (!has_settings(a, s) || a->doubted) {
        release(a);
        a = make_account(s);
    }
    for (; at > 0; at--) {
        kept[at] = kept[at - 1];
    }
    *opened = kept[0] = a;
    if (a) {
        a->holders++;
    }
    unlock();
    return a ? TW_OK : fail_memory(error);
}

void account_close(s3_account *a)
{
    lock();
    release(a);
    unlock();
}

/* ---- Renewing ---- */

static bool credentials_hold(const s3_account *a)
{
    return !a->refused && a->credentials.expires_s > time(NULL);
}

static void adopt(s3_account *a, settings *s, credentials *fresh)
{
    int64_t now_s = time(NULL);
    int64_t life_s = fresh->expires_s - now_s;
    lock();
    settings_free(&a->settings);
    credentials_free(&a->credentials);
    a->settings = *s;
    a->credentials = *fresh;
    a->refused = false;
    a->renew_at_s =
        fresh->expires_s ? now_s + MAX(MAX(life_s - RENEW_EARLY_S, life_s / 2), 1) : INT64_MAX;
    a->generation++;
    unlock();
}

/* Sets `*is_transient` for a failure that looks like an outage of the credentials' source. */
static tw_status find_credentials(s3_account *a, interrupter stop, bool *is_transient,
                                  tw_error *error)
{
    settings s = {0};
    credentials fresh = {0};
    buffer_set(&s.variables, buffer_slice(&a->settings.variables));
    /* Some tools write each new set of credentials to the files. */
    tw_status status = settings_load(&s, error);
    if (status == TW_OK && !settings_flag(&s, "AWS_NO_SIGN_REQUEST", NULL)) {
        status = providers_find(&(provider){&s, stop, &fresh}, error);
    }
    /* A command does not say why it has failed. */
    *is_transient =
        status == TW_IO || (status == TW_DENIED && settings_get(&s, NULL, "credential_process"));
    if (status == TW_OK && credentials_exist(&a->credentials) && !credentials_exist(&fresh)) {
        /* So a metadata service that is down appears. */
        *is_transient = true;
        status = fail(error, TW_DENIED, "the credentials from %s cannot be renewed",
                      a->credentials.origin);
    }
    if (status != TW_OK) {
        settings_free(&s);
        credentials_free(&fresh);
        return status;
    }
    adopt(a, &s, &fresh);
    return TW_OK;
}

/* A failure is ignored while the current credentials are still valid. */
static bool postpone(s3_account *a)
{
    lock();
    bool hold = credentials_hold(a);
    if (hold) {
        a->renew_at_s = MIN(time(NULL) + RENEW_AGAIN_S, a->credentials.expires_s);
    }
    unlock();
    return hold;
}

typedef struct waiter {
    const s3_service *source;
    interrupter stop;
} waiter;

static bool stops_waiting(void *context)
{
    const waiter *w = context;
    return interrupter_check(w->stop, NULL) != TW_OK || outage_is_abandoned(w->source);
}

static tw_status renew(s3_account *a, int64_t outage_ns, interrupter stop, tw_error *error)
{
    s3_service *source = outage_find_service("credentials");
    if (!source) {
        return fail_memory(error);
    }
    int64_t since_ns = monotonic_ns();
    for (unsigned failures = 1;; failures++) {
        bool is_transient = false;
        tw_status status = find_credentials(a, stop, &is_transient, error);
        if (status == TW_OK) {
            outage_note_answer(source);
        }
        if (status == TW_OK || status == TW_CANCELLED) {
            return status;
        }
        if (postpone(a)) {
            return TW_OK;
        }
        if (!is_transient || !credentials_exist(&a->credentials) ||
            !outage_note_failure(source, since_ns, outage_ns, error->message)) {
            return status;
        }
        interrupter either = {stops_waiting, &(waiter){source, stop}};
        if (!http_back_off(OUTAGE_PAUSE_NS, failures, either)) {
            return fail_cancelled(error);
        }
    }
}

static tw_status renew_for_all(s3_account *a, int64_t outage_ns, interrupter stop, tw_error *error)
{
    tw_error cause;
    tw_status status = renew(a, outage_ns, stop, &cause);
    lock();
    a->renewer = 0;
    if (status != TW_OK && status != TW_CANCELLED) {
        a->failure = cause;
        a->failed_ns = monotonic_ns();
    }
    unlock();
    return status == TW_OK ? TW_OK : error_copy(error, &cause);
}

tw_status account_renew(s3_account *a, int64_t outage_ns, interrupter stop, tw_error *error)
{
    if (time(NULL) < a->renew_at_s) {
        return TW_OK;
    }
    for (int64_t asked_ns = monotonic_ns();; sleep_ns(POLL_NS)) {
        lock();
        bool taken = a->renewer == fork_generation() + 1;
        if (time(NULL) < a->renew_at_s || (taken && credentials_hold(a))) {
            unlock();
            return TW_OK;
        }
        /* Those who waited through a failure share it, or each would wait as long again. */
        if (a->failed_ns > asked_ns) {
            tw_status status = error_copy(error, &a->failure);
            unlock();
            return status;
        }
        a->renewer = fork_generation() + 1;
        unlock();
        if (!taken) {
            return renew_for_all(a, outage_ns, stop, error);
        }
        TRY(interrupter_check(stop, error));
    }
}

/* ---- What replies teach ---- */

uint64_t account_generation(const s3_account *a)
{
    return a->generation;
}

static known_bucket *find_bucket(const s3_account *a, const char *bucket)
{
    for (size_t i = 0; i < BUFFER_COUNT(a->buckets, known_bucket); i++) {
        known_bucket *known = &BUFFER_ITEMS(a->buckets, known_bucket)[i];
        if (strcmp(known->bucket, bucket) == 0) {
            return known;
        }
    }
    return NULL;
}

/* NULL if memory runs out. */
static known_bucket *add_bucket(s3_account *a, const char *bucket)
{
    if (!find_bucket(a, bucket)) {
        known_bucket added = {0};
        snprintf(added.bucket, sizeof added.bucket, "%s", bucket);
        buffer_append(&a->buckets, &added, sizeof added);
    }
    return find_bucket(a, bucket);
}

uint64_t account_copy(s3_account *a, const char *bucket, credentials *copy,
                      char region[REGION_BYTES])
{
    lock();
    credentials_copy(copy, &a->credentials);
    const known_bucket *known = find_bucket(a, bucket);
    if (known && known->region[0]) {
        memcpy(region, known->region, REGION_BYTES);
    }
    uint64_t generation = a->generation;
    unlock();
    return generation;
}

void account_move_region(s3_account *a, const char *bucket, slice region)
{
    lock();
    known_bucket *known = add_bucket(a, bucket);
    if (known && !slice_is(region, known->region)) {
        snprintf(known->region, sizeof known->region, "%.*s", SLICE_ARG(region));
        a->generation++;
    }
    unlock();
}

void account_require_md5(s3_account *a, const char *bucket)
{
    lock();
    known_bucket *known = add_bucket(a, bucket);
    if (known) {
        known->needs_md5 = true;
    }
    unlock();
}

bool account_needs_md5(s3_account *a, const char *bucket)
{
    lock();
    const known_bucket *known = find_bucket(a, bucket);
    bool needs = known && known->needs_md5;
    unlock();
    return needs;
}

void account_expire(s3_account *a, uint64_t generation)
{
    lock();
    if (generation == a->generation) {
        a->renew_at_s = 0;
        a->refused = true;
    }
    unlock();
}

void account_doubt(s3_account *a)
{
    lock();
    a->doubted = a->credentials.expires_s == 0;
    unlock();
}
