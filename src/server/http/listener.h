/* The listening socket, and dealing its connections to the loops. */
#pragma once

#include "server/state.h"

/* Sets `listen_fd` and `url`. */
tw_status listener_open(server *s, tw_error *error);

/* Takes the connections that are waiting. */
void listener_accept(server *s);
