#include "server/http/listener.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "server/http/loop.h"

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

tw_status listener_open(server *s, tw_error *error)
{
    struct addrinfo *found = NULL;
    TRY(resolve(s->options.listen, &found, error));
    int code = listen_at(found, &s->listen_fd);
    freeaddrinfo(found);
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (code != 0 || getsockname(s->listen_fd, (struct sockaddr *)&address, &size) != 0) {
        return fail_errno(error, code ? code : errno,
                          "cannot listen on %s (--listen sets the address)", s->options.listen);
    }
    char port[8] = "";
    getnameinfo((struct sockaddr *)&address, size, s->host, sizeof s->host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(s->url, sizeof s->url, address.ss_family == AF_INET6 ? "%s://[%s]:%s" : "%s://%s:%s",
             s->options.tls_cert ? "https" : "http", s->host, port);
    return TW_OK;
}

unsigned server_connections(const server *s)
{
    unsigned count = 0;
    for (unsigned i = 0; i < s->options.threads; i++) {
        count += s->loops[i].connections;
    }
    return count;
}

static void turn_away(server *s, int fd)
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

void listener_accept(server *s)
{
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        arrival a = {.address_size = sizeof a.address};
        a.fd = accept4(s->listen_fd, (struct sockaddr *)&a.address, &a.address_size,
                       SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (a.fd < 0) {
            /* Out of descriptors, the connection stays ready, and polling for it would spin. */
            sleep_ns(errno == EAGAIN || errno == ECONNABORTED ? 0 : 10 * NS_PER_MS);
            return;
        }
        loop *idlest = s->loops;
        for (loop *l = s->loops; l < s->loops + s->options.threads; l++) {
            idlest = l->connections < idlest->connections ? l : idlest;
        }
        if (server_connections(s) < s->options.max_connections) {
            loop_adopt(idlest, &a);
        } else {
            turn_away(s, a.fd);
        }
    }
}
