/* The listening socket. Each new connection goes to the loop that has the fewest. */
#pragma once

#include "server/loop.h"

typedef struct listener {
    int fd;
    char host[64]; /* numeric */
    char url[128];
} listener;

tw_status listener_open(listener *l, const server_options *o, tw_error *error);

/* Takes the connections that are waiting. */
void listener_accept(const listener *l, service *s, loop *loops);
