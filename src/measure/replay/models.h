#pragma once

#include "measure/replay/load.h"

/* Asks the server for its one model. TW_INVALID if it lists none, or several. */
tw_status models_find(const replay_load *load, buffer *name, tw_error *error);
