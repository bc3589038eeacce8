/* Loads UCX, keeps it from taking over the process, and opens it on the right devices. */
#include "rdma/ucx.h"

#include "base/text.h"

#include <dlfcn.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#define LIBRARY "libucp.so.0"
#define DEVICES "/sys/class/infiniband/"
#define OLDEST_MINOR 12

ucx_functions ucx;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static tw_error load_outcome;
static pid_t loading_process;
static _Thread_local char last_log_line[256];

static pthread_mutex_t domains_mutex = PTHREAD_MUTEX_INITIALIZER;
static rdma_domain *domains;

/* Each yields to the user's variable. Releases differ in whether a transport's setting takes its
 * prefix here, and pass over a name that they do not know. */
static const struct {
    const char *variable, *name, *value;
} settings[] = {
    {"UCX_WARN_INVALID_CONFIG", "WARN_INVALID_CONFIG", "n"},
    /* Or shared memory is not offered to a connection that must survive its peer. */
    {"UCX_MM_ERROR_HANDLING", "MM_ERROR_HANDLING", "y"},
    {"UCX_MM_ERROR_HANDLING", "ERROR_HANDLING", "y"},
    /* Regions are few and are kept, so the hooks that these put into mmap and CUDA gain nothing. */
    {"UCX_RCACHE_ENABLE", "RCACHE_ENABLE", "n"},
    {"UCX_MEMTYPE_CACHE", "MEMTYPE_CACHE", "n"},
    /* Over TCP, a get travels in messages of this size, which is all that a receiver takes. */
    {"UCX_TCP_TX_SEG_SIZE", "TCP_TX_SEG_SIZE", "64K"},
    {"UCX_TCP_TX_SEG_SIZE", "TX_SEG_SIZE", "64K"},
};

static ucs_log_func_rc_t keep_log_line(const char *file, unsigned line, const char *function,
                                       ucs_log_level_t level,
                                       const ucs_log_component_config_t *component,
                                       const char *format, va_list values)
{
    vsnprintf(last_log_line, sizeof last_log_line, format, values);
    return UCS_LOG_FUNC_RC_STOP;
}

tw_status ucx_check(ucs_status_t status, const char *action, tw_error *error)
{
    if (status != UCS_OK) {
        error_set(error, TW_IO, "UCX cannot %s: %s%s%s", action, ucx.ucs_status_string(status),
                  last_log_line[0] ? "; " : "", last_log_line);
    }
    last_log_line[0] = '\0';
    return status == UCS_OK ? TW_OK : TW_IO;
}

unsigned rdma_release(void)
{
    unsigned numbers[3] = {0};
    ucx.ucp_get_version(&numbers[0], &numbers[1], &numbers[2]);
    return numbers[1];
}

/* On loading, UCX takes SIGHUP and the signals of a crash, and it logs to standard output. That is
 * undone, unless the program has loaded it for its own use. */
static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(ucx_functions, name, false)
    static const library_symbol symbols[] = {UCX_FUNCTIONS(SYMBOL)};
    static const int signals[] = {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    struct sigaction actions[COUNT_OF(signals)];
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        sigaction(signals[i], NULL, &actions[i]);
    }
    loading_process = getpid();
    bool ours = !dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    if (library_load(LIBRARY, symbols, COUNT_OF(symbols), &ucx, &load_outcome) != TW_OK) {
        error_prefix(&load_outcome,
                     "UCX is missing; install libucx0, or put it on LD_LIBRARY_PATH");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        sigaction(signals[i], &actions[i], NULL);
    }
    __typeof__(ucs_log_push_handler) *push = NULL;
    if (ours && !getenv("UCX_LOG_LEVEL") &&
        library_load(LIBRARY, &(library_symbol){"ucs_log_push_handler"}, 1, &push, NULL) == TW_OK) {
        push(keep_log_line);
    }
    if (rdma_release() < OLDEST_MINOR) {
        error_set(&load_outcome, TW_UNSUPPORTED, "UCX 1.%u is too old; 1.%d or newer is needed",
                  rdma_release(), OLDEST_MINOR);
    }
}

bool rdma_has_card(void)
{
    glob_t found;
    bool any = glob(DEVICES "*/device/vendor", 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

/* UCX listens on every interface that it is given, so it gets no more than HTTP uses. Leaves
 * `devices` empty for an address that stands for all. */
static void list_devices(const char *host, buffer *devices)
{
    struct ifaddrs *all = NULL;
    bool loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    buffer_add_text(devices, loopback ? "lo" : "");
    if (loopback || getifaddrs(&all) != 0) {
        return;
    }
    for (const struct ifaddrs *a = all; a && devices->size == 0; a = a->ifa_next) {
        char text[RDMA_HOST_BYTES];
        if (a->ifa_addr &&
            getnameinfo(a->ifa_addr, sizeof(struct sockaddr_in6), text, sizeof text, NULL, 0,
                        NI_NUMERICHOST) == 0 &&
            strcmp(text, host) == 0) {
            buffer_add_text(devices, a->ifa_name);
        }
    }
    freeifaddrs(all);
    glob_t ports;
    glob(DEVICES "*/ports/*", 0, NULL, &ports);
    for (size_t i = 0; devices->size > 0 && i < ports.gl_pathc; i++) {
        slice rest = slice_of(ports.gl_pathv[i] + strlen(DEVICES));
        slice name = text_cut(&rest, '/');
        buffer_printf(devices, ",%.*s:%s", SLICE_ARG(name), basename(ports.gl_pathv[i]));
    }
    globfree(&ports);
}

static tw_status start(rdma_domain *d, tw_error *error)
{
    ucp_config_t *config = NULL;
    TRY(ucx_check(ucx.ucp_config_read(NULL, NULL, &config), "read its settings", error));
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!getenv(settings[i].variable)) {
            ucx.ucp_config_modify(config, settings[i].name, settings[i].value);
        }
    }
    if (d->devices[0]) {
        ucx.ucp_config_modify(config, "NET_DEVICES", d->devices);
    }
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
        .mt_workers_shared = 1,
    };
    last_log_line[0] = '\0';
    ucs_status_t status = ucx.ucp_init_version(1, OLDEST_MINOR, &params, config, &d->context);
    ucx.ucp_config_release(config);
    TRY(ucx_check(status, "start", error));
    ucp_context_attr_t facts = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    ucx.ucp_context_query(d->context, &facts);
    d->reaches_gpu = facts.memory_types >> UCS_MEMORY_TYPE_CUDA & 1;
    return TW_OK;
}

static tw_status find_or_start(const char *devices, rdma_domain **opened, tw_error *error)
{
    for (rdma_domain *d = domains; d; d = d->next) {
        if (strcmp(d->devices, devices) == 0) {
            *opened = d;
            return TW_OK;
        }
    }
    rdma_domain *d = malloc(sizeof *d);
    if (!d) {
        return fail_memory(error);
    }
    *d = (rdma_domain){.next = domains};
    snprintf(d->devices, sizeof d->devices, "%s", devices);
    if (start(d, error) != TW_OK) {
        free(d);
        return TW_UNSUPPORTED;
    }
    *opened = domains = d;
    return TW_OK;
}

tw_status rdma_open(const char *host, rdma_domain **opened, tw_error *error)
{
    pthread_once(&load_once, load);
    if (load_outcome.status != TW_OK) {
        return error_copy(error, &load_outcome);
    }
    if (loading_process != getpid()) {
        return fail(error, TW_UNSUPPORTED,
                    "UCX does not survive a fork; start this process by `spawn` instead");
    }
    buffer devices = {0};
    if (!getenv("UCX_NET_DEVICES")) {
        list_devices(host, &devices);
    }
    pthread_mutex_lock(&domains_mutex);
    tw_status status =
        devices.failed ? fail_memory(error) : find_or_start(buffer_text(&devices), opened, error);
    pthread_mutex_unlock(&domains_mutex);
    buffer_free(&devices);
    return status;
}

bool rdma_reaches_gpu(const rdma_domain *d)
{
    return d->reaches_gpu;
}
