#include "base/text.h"
#include "base/threads.h"
#include "cli/cli.h"
#include "s3/client/outage.h"
#include "server/auth/keys.h"
#include "server/server.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define CONNECTIONS_MAX 1000000
#define STALENESS_MAX_S 600
#define DAY_S UINT64_C(86400)

static server_options options = {
    .listen = "127.0.0.1:9000",
    .max_connections = 8192,
    .timeout_s = 60,
    .upload_expiry_s = 7 * DAY_S,
    .scrub_rate = SCRUB_RATE_DEFAULT,
    .report = cli_say,
};

static void settle(struct argp_state *state)
{
    if (!options.tls_cert != !options.tls_key) {
        argp_error(state, "--tls-cert and --tls-key go together");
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
    if (id && !access_key_is_usable(id, secret)) {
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
        needed ? access_keys_add(store, &(new_key){"first", everything, everything}, made, error)
               : TW_OK;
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
        printf("The console is at %s/_console/\n", server_url(s));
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
    sigaddset(&signals, SIGHUP);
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

static void set_scrub_rate(struct argp_state *state, char *text, const cli_option *o)
{
    options.scrub_rate = strcmp(text, "0") == 0 ? 0 : parse_size(state, text);
}

static const cli_option serve_options[] = {
    {"listen", "HOST:PORT",
     "Where to listen (default: 127.0.0.1:9000); 0.0.0.0:9000 lets other machines in", option_text,
     &options.listen},
    {"tls-cert", "FILE", "Serve HTTPS, with this certificate chain in PEM", option_text,
     &options.tls_cert},
    {"tls-key", "FILE", "The certificate's private key", option_text, &options.tls_key},
    {"threads", "N", "Network threads (default: one for each core)", option_count, &options.threads,
     1, SERVER_THREADS_MAX},
    {"rdma", NULL, "Also move bytes through UCX, unencrypted; only for a network that you trust",
     option_flag, &options.rdma},
    {"domain", "NAME", "Take BUCKET.NAME in a host's name for a bucket", option_text,
     &options.domain},
    {"access-log", "FILE", "Append a line of JSON for each request; - prints them", option_text,
     &options.access_log},
    {"max-connections", "N", "Refuse more than these (default: 8192)", option_count,
     &options.max_connections, 1, CONNECTIONS_MAX},
    {"timeout", "SECONDS", "Close a connection that is idle this long (default: 60)", option_count,
     &options.timeout_s, 1, DAY_S},
    {"upload-expiry", "SECONDS",
     "Remove a multipart upload that gets no part for this long (default: 604800, a week)",
     option_count, &options.upload_expiry_s, 1, 3650 * DAY_S},
    {"scrub-rate", "SIZE",
     "Verify this much of the store each second, in a pass at the start and then each week; 0 for "
     "none (default: 8MiB, once a week; 0 with a store on S3)",
     set_scrub_rate},
    {"max-staleness", "SECONDS",
     "With a store on S3, let reads miss other nodes' writes for this long (default: 0)",
     option_delay, &options.max_staleness_s, .high = STALENESS_MAX_S},
    {0},
};

const command serve_command = {
    "serve",
    "Serve the store through the S3 API",
    NULL,
    "It takes a key from TENSORWELL_ACCESS_KEY and TENSORWELL_SECRET_KEY. Without those, and "
    "without any from `tensorwell keys`, it makes one and shows it. Ctrl-C lets requests in flight "
    "finish; a second one does not. SIGHUP reloads the certificate and reopens the access "
    "log.\n\nExample:\n  tensorwell serve --listen 127.0.0.1:9000",
    0,
    0,
    run_serve,
    {serve_options, settle},
};
