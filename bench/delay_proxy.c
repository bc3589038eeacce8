/* A TCP proxy on loopback that holds each request back, as a distant server would. Replies pass
 * through the kernel untouched, and are counted in a file of eight bytes.
 *
 * usage: delay_proxy PORT SERVER_PORT MILLISECONDS COUNTER_FILE */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PIPE_BYTES (1 << 20)

static struct sockaddr_in server_address;
static useconds_t delay_us;
static _Atomic uint64_t *sent_bytes;

static struct sockaddr_in loopback(const char *port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)atoi(port)), {htonl(INADDR_LOOPBACK)}};
}

/* Returns how many bytes it has moved, or 0 once either side has gone. */
static size_t forward(int from, int to, const int pipe_fds[2])
{
    ssize_t taken = splice(from, NULL, pipe_fds[1], NULL, PIPE_BYTES, 0);
    for (ssize_t left = taken, given = 0; left > 0; left -= given) {
        if ((given = splice(pipe_fds[0], NULL, to, NULL, (size_t)left, 0)) <= 0) {
            return 0;
        }
    }
    return taken > 0 ? (size_t)taken : 0;
}

static void *serve(void *argument)
{
    int client = (int)(intptr_t)argument;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    int pipe_fds[2] = {-1, -1};
    bool is_open = pipe(pipe_fds) == 0 &&
                   connect(server, (struct sockaddr *)&server_address, sizeof server_address) == 0;
    fcntl(pipe_fds[0], F_SETPIPE_SZ, PIPE_BYTES);
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A request is what the client sends first, or after some of a reply. */
    for (bool starts_request = true; is_open;) {
        struct pollfd sides[] = {{client, POLLIN}, {server, POLLIN}};
        poll(sides, 2, -1);
        if (sides[1].revents) {
            size_t size = forward(server, client, pipe_fds);
            *sent_bytes += size;
            is_open = size > 0;
            starts_request = true;
        } else if (sides[0].revents) {
            usleep(starts_request ? delay_us : 0);
            is_open = forward(client, server, pipe_fds) > 0;
            starts_request = false;
        }
    }
    close(client);
    close(server);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
    return NULL;
}

int main(int count, char **words)
{
    if (count != 5) {
        fputs("usage: delay_proxy PORT SERVER_PORT MILLISECONDS COUNTER_FILE\n", stderr);
        return 2;
    }
    struct sockaddr_in address = loopback(words[1]);
    server_address = loopback(words[2]);
    delay_us = 1000 * (useconds_t)atoi(words[3]);
    int counter = open(words[4], O_RDWR | O_CREAT | O_TRUNC, 0600);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    sent_bytes = mmap(NULL, sizeof *sent_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, counter, 0);
    if (sent_bytes == MAP_FAILED || ftruncate(counter, sizeof *sent_bytes) != 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, SOMAXCONN) != 0) {
        perror("delay_proxy");
        return 1;
    }
    signal(SIGPIPE, SIG_IGN);
    for (int client = 0; (client = accept(listener, NULL, NULL)) >= 0;) {
        pthread_t thread;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        if (pthread_create(&thread, NULL, serve, (void *)(intptr_t)client) == 0) {
            pthread_detach(thread);
        } else {
            close(client);
        }
    }
    perror("delay_proxy");
    return 1;
}
