#include "base/text.h"
#include "base/threads.h"
#include "cli/parse.h"
#include "s3/client/outage.h"
#include "server/auth/keys.h"
#include "server/server.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define CONNECTIONS_MAX 1000000
#define STALENESS_MAX_S 600
#define SECONDS_MAX (3650 * 86400)

enum {
    OPTION_LISTEN = 0x200,
    OPTION_TLS_CERT,
    OPTION_TLS_KEY,
    OPTION_THREADS,
    OPTION_DOMAIN,
    OPTION_ACCESS_LOG,
    OPTION_MAX_CONNECTIONS,
    OPTION_TIMEOUT,
    OPTION_UPLOAD_EXPIRY,
    OPTION_MAX_STALENESS,
    OPTION_RDMA,
};

static server_options options = {
    .listen = "127.0.0.1:9000",
    .max_connections = 8192,
    .timeout_s = 60,
    .upload_expiry_s = 7 * 86400,
    .report = cli_say,
};

static unsigned parse_limit(struct argp_state *state, const char *name, const char *text,
                            unsigned most)
{
    uint64_t number = 0;
    if (!text_number(slice_of(text), &number) || number < 1 || number > most) {
        argp_error(state, "%s takes a whole number from 1 to %u, not \"%s\"", name, most, text);
    }
    return (unsigned)number;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    const char **texts[] = {
        [OPTION_LISTEN - OPTION_LISTEN] = &options.listen,
        [OPTION_TLS_CERT - OPTION_LISTEN] = &options.tls_cert,
        [OPTION_TLS_KEY - OPTION_LISTEN] = &options.tls_key,
        [OPTION_DOMAIN - OPTION_LISTEN] = &options.domain,
        [OPTION_ACCESS_LOG - OPTION_LISTEN] = &options.access_log,
    };
    switch (key) {
    case OPTION_LISTEN:
    case OPTION_TLS_CERT:
    case OPTION_TLS_KEY:
    case OPTION_DOMAIN:
    case OPTION_ACCESS_LOG:
        *texts[key - OPTION_LISTEN] = text;
        return 0;
    case OPTION_THREADS:
        options.threads = parse_limit(state, "--threads", text, SERVER_THREADS_MAX);
        return 0;
    case OPTION_MAX_CONNECTIONS:
        options.max_connections = parse_limit(state, "--max-connections", text, CONNECTIONS_MAX);
        return 0;
    case OPTION_TIMEOUT:
        options.timeout_s = parse_limit(state, "--timeout", text, 86400);
        return 0;
    case OPTION_UPLOAD_EXPIRY:
        options.upload_expiry_s = parse_limit(state, "--upload-expiry", text, SECONDS_MAX);
        return 0;
    case OPTION_MAX_STALENESS:
        options.max_staleness_s = parse_amount(state, text, "seconds", STALENESS_MAX_S);
        return 0;
    case OPTION_RDMA:
        options.rdma = true;
        return 0;
    case ARGP_KEY_END:
        if (!options.tls_cert != !options.tls_key) {
            argp_error(state, "--tls-cert and --tls-key go together");
        }
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static tw_status take_first_key(tw_error *error)
{
    const char *id = options.access_key = text_variable("TENSORWELL_ACCESS_KEY");
    const char *secret = options.secret_key = text_variable("TENSORWELL_SECRET_KEY");
    if (!id != !secret) {
        return fail(error, TW_INVALID,
                    "set both TENSORWELL_ACCESS_KEY and TENSORWELL_SECRET_KEY, "
                    "or neither");
    }
    if (id && (strpbrk(id, ", \t\r\n") || !text_is_utf8(slice_of(id)) || strpbrk(secret, "\r\n") ||
               !text_is_utf8(slice_of(secret)))) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_ACCESS_KEY must be text without commas or spaces, and "
                    "TENSORWELL_SECRET_KEY one line of text");
    }
    return TW_OK;
}

/* A server that nobody has a key to makes one. `*made` is NULL otherwise. */
static tw_status ensure_key(tw_store *store, json_t **made, tw_error *error)
{
    json_t *keys = NULL;
    TRY(access_keys_read(store, &keys, error));
    bool needed = !options.access_key && json_array_size(keys) == 0;
    json_decref(keys);
    json_t *everything = json_pack("[s]", "tw://");
    tw_status status =
        needed ? access_keys_add(store, "first", everything, everything, made, error) : TW_OK;
    json_decref(everything);
    if (status != TW_OK) {
        error_prefix(error,
                     "set TENSORWELL_ACCESS_KEY and TENSORWELL_SECRET_KEY, as no key can be made");
    }
    return status;
}

static void announce(const server *s, const json_t *key, bool json)
{
    const char *folder = server_store(s)->name;
    if (json) {
        json_t *result = json_pack("{ss sO* sO*}", "url", server_url(s), "access_key",
                                   json_object_get(key, "access_key"), "secret_key",
                                   json_object_get(key, "secret_key"));
        json_dumpf(result, stdout, 0);
        json_decref(result);
        putchar('\n');
    } else {
        char shown[4 * PATH_MAX + 1];
        printf("Serving %s at %s\n", text_printable(slice_of(folder), shown, sizeof shown),
               server_url(s));
    }
    if (key && !json) {
        printf("This new key may do everything. It is shown only now:\n\n");
        cli_print_key(key);
        printf("export AWS_ENDPOINT_URL=%s\n", server_url(s));
    }
    fflush(stdout);
}

static int run_serve(const arguments *given)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    outage_never_wait();
    options.store = given->store;
    options.threads = options.threads ? options.threads : MIN(thread_cores(), SERVER_THREADS_MAX);

    tw_error error;
    server *s = NULL;
    json_t *key = NULL;
    tw_status status = signal_fd < 0 ? fail_errno(&error, errno, "cannot wait for signals")
                                     : take_first_key(&error);
    status = status ? status : server_open(&options, &s, &error);
    status = status ? status : ensure_key(server_store(s), &key, &error);
    if (status == TW_OK) {
        announce(s, key, given->json);
        status = server_run(s, signal_fd, &error);
    }
    json_decref(key);
    server_close(s);
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

static const struct argp_option serve_options[] = {
    {"listen", OPTION_LISTEN, "HOST:PORT", 0,
     "Where to listen (default: 127.0.0.1:9000); 0.0.0.0:9000 lets other machines in", 0},
    {"tls-cert", OPTION_TLS_CERT, "FILE", 0, "Serve HTTPS, with this certificate chain in PEM", 0},
    {"tls-key", OPTION_TLS_KEY, "FILE", 0, "The certificate's private key", 0},
    {"threads", OPTION_THREADS, "N", 0, "Network threads (default: one for each core)", 0},
    {"rdma", OPTION_RDMA, NULL, 0,
     "Also move bytes through UCX, unencrypted; only for a network that you trust", 0},
    {"domain", OPTION_DOMAIN, "NAME", 0, "Take BUCKET.NAME in a host's name for a bucket", 0},
    {"access-log", OPTION_ACCESS_LOG, "FILE", 0,
     "Append a line of JSON for each request; - prints them", 0},
    {"max-connections", OPTION_MAX_CONNECTIONS, "N", 0, "Refuse more than these (default: 8192)",
     0},
    {"timeout", OPTION_TIMEOUT, "SECONDS", 0,
     "Close a connection that is idle this long (default: 60)", 0},
    {"upload-expiry", OPTION_UPLOAD_EXPIRY, "SECONDS", 0,
     "Remove a multipart upload that gets no part for this long (default: 604800, a week)", 0},
    {"max-staleness", OPTION_MAX_STALENESS, "SECONDS", 0,
     "With a store on S3, let reads miss other nodes' writes for this long (default: 0)", 0},
    {0},
};

const command serve_command = {
    "serve",
    "Serve the store through the S3 API",
    NULL,
    "It takes a key from TENSORWELL_ACCESS_KEY and TENSORWELL_SECRET_KEY. Without those, and "
    "without "
    "any from `tensorwell keys`, it makes one and shows it. Ctrl-C lets requests in flight finish; "
    "a "
    "second one does not.\n\nExample:\n  tensorwell serve --listen 127.0.0.1:9000",
    0,
    0,
    &(const struct argp){serve_options, .parser = parse_option},
    run_serve,
};
