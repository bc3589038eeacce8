/* A network thread: one libmicrohttpd daemon, which it drives itself, a turn at a time. */
#pragma once

#include "server/state.h"

#include <sys/socket.h>

typedef struct arrival {
    int fd;
    socklen_t address_size;
    struct sockaddr_storage address;
} arrival;

tw_status loop_open(loop *l, server *s, tw_error *error);
tw_status loop_start(loop *l, tw_error *error);

/* These three are for other threads. */
void loop_adopt(loop *l, const arrival *connection);
void loop_return(loop *l, request *r);
void loop_wake(loop *l);

/* Its thread ends once the server is stopping and its requests are over. This waits for that. */
void loop_join(loop *l);
void loop_close(loop *l);
