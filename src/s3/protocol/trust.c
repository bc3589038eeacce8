/* A system's bundle takes OpenSSL tens of milliseconds to parse. libcurl does that for each
 * connection before 7.87, and from then on for each multi handle. So the process parses it once,
 * and again when the file changes, and hands the result to each connection. */
#include "s3/protocol/trust.h"

#include "base/buffer.h"
#include "base/fork.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* The latest bundle, under `mutex`. */
static X509_STORE *authorities;
static struct stat parsed;

/* In the child of a fork, threads that are gone may hold the mutex and the store's own lock. */
static void forget(void)
{
    pthread_mutex_init(&mutex, NULL);
    authorities = NULL;
}

FORK_HOOK(.in_child = forget)

static bool is_parsed(const struct stat *file)
{
    return authorities && file->st_dev == parsed.st_dev && file->st_ino == parsed.st_ino &&
           file->st_size == parsed.st_size && file->st_ctim.tv_sec == parsed.st_ctim.tv_sec &&
           file->st_ctim.tv_nsec == parsed.st_ctim.tv_nsec;
}

static X509_STORE *parse(const char *path)
{
    X509_STORE *store = X509_STORE_new();
    if (!store || !X509_STORE_load_file(store, path)) {
        X509_STORE_free(store);
        ERR_clear_error();
        return NULL;
    }
    /* As libcurl does, trust an intermediate authority that is in the bundle. */
    X509_STORE_set_flags(store, X509_V_FLAG_TRUSTED_FIRST | X509_V_FLAG_PARTIAL_CHAIN);
    return store;
}

static CURLcode set_authorities(CURL *handle, void *tls_context, void *path)
{
    struct stat file;
    if (stat(path, &file) != 0) {
        return CURLE_SSL_CACERT_BADFILE;
    }
    pthread_mutex_lock(&mutex);
    if (!is_parsed(&file)) {
        X509_STORE_free(authorities);
        authorities = parse(path);
        parsed = file;
    }
    bool set = authorities && SSL_CTX_set1_verify_cert_store(tls_context, authorities);
    pthread_mutex_unlock(&mutex);
    return set ? CURLE_OK : CURLE_SSL_CACERT_BADFILE;
}

void trust_bundle(CURL *handle, const char *path)
{
    const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
    path = path ? path : curl->cainfo;
    char ours[32];
    snprintf(ours, sizeof ours, "OpenSSL/%u.", OPENSSL_version_major());
    /* A libcurl with another TLS library has other contexts, and reads the file itself. */
    bool shared =
        path && curl->ssl_version && slice_starts_with(slice_of(curl->ssl_version), slice_of(ours));
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(handle, CURLOPT_CAINFO, shared ? NULL : path);
    if (shared) {
        curl_easy_setopt(handle, CURLOPT_SSL_CTX_FUNCTION, set_authorities);
        curl_easy_setopt(handle, CURLOPT_SSL_CTX_DATA, path);
    }
}
