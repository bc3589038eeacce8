#include "server/listener.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <netdb.h>
#include <unistd.h>

#define ACCEPTS_AT_ONCE 64
#define SLOW_DOWN                                                                                  \
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Error><Code>SlowDown</Code><Message>The server " \
    "has too many connections.</Message></Error>"

/* HOST:PORT, [IPV6]:PORT, or :PORT for every address. */
static tw_status resolve(const char *text, struct addrinfo **found, tw_error *error)
{
    const char *colon = strrchr(text, ':');
    uint64_t port = 0;
    if (!colon || !text_number(slice_of(colon + 1), &port) || port > UINT16_MAX ||
        strchr(text, '/')) {
        return fail(error, TW_INVALID, "%s: expected an address like 127.0.0.1:9000 or [::1]:9000",
                    text);
    }
    slice name = {text, (size_t)(colon - text)};
    if (text_skip(&name, "[")) {
        name = text_cut(&name, ']');
    }
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", SLICE_ARG(name));
    struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int code = getaddrinfo(name.size ? host : NULL, colon + 1, &hints, found);
    return code ? fail(error, TW_INVALID, "%s: %s", text, gai_strerror(code)) : TW_OK;
}

static int listen_at(const struct addrinfo *address, int *fd)
{
    *fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd < 0 || setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(*fd, address->ai_addr, address->ai_addrlen) != 0 || listen(*fd, SOMAXCONN) != 0) {
        int code = errno;
        io_close(fd);
        return code;
    }
    return 0;
}

tw_status listener_open(listener *l, const server_options *o, tw_error *error)
{
    struct addrinfo *found = NULL;
    TRY(resolve(o->listen, &found, error));
    int code = listen_at(found, &l->fd);
    freeaddrinfo(found);
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (code != 0 || getsockname(l->fd, (struct sockaddr *)&address, &size) != 0) {
        return fail_errno(error, code ? code : errno,
                          "cannot listen on %s (--listen sets the address)", o->listen);
    }
    char port[8] = "";
    getnameinfo((struct sockaddr *)&address, size, l->host, sizeof l->host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(l->url, sizeof l->url, address.ss_family == AF_INET6 ? "%s://[%s]:%s" : "%s://%s:%s",
             o->tls_cert ? "https" : "http", l->host, port);
    return TW_OK;
}

static void turn_away(service *s, int fd)
{
    if (!s->options.tls_cert) {
        dprintf(fd,
                "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n"
                "Content-Type: application/xml\r\nContent-Length: %zu\r\n\r\n" SLOW_DOWN,
                strlen(SLOW_DOWN));
    }
    close(fd);
    s->totals.refused_connections++;
}

void listener_accept(const listener *l, service *s, loop *loops)
{
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        accepted_socket a = {.address_size = sizeof a.address};
        a.fd = accept4(l->fd, (struct sockaddr *)&a.address, &a.address_size,
                       SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (a.fd < 0) {
            /* Out of descriptors, the connection stays ready, and polling for it would spin. */
            sleep_ns(errno == EAGAIN || errno == ECONNABORTED ? 0 : 10 * NS_PER_MS);
            return;
        }
        unsigned idlest = 0;
        for (unsigned n = 1; n < s->options.threads; n++) {
            idlest = s->counters[n].connections < s->counters[idlest].connections ? n : idlest;
        }
        if (service_connections(s) < s->options.max_connections) {
            loop_adopt(&loops[idlest], &a);
        } else {
            turn_away(s, a.fd);
        }
    }
}
