/* Opening a store, with the back end that its address calls for. */
#pragma once

#include "store/store.h"

/* Opens the folder but not the catalog, which may be missing or damaged. */
tw_status store_open_folder(const char *folder, const tw_store_options *options, tw_store **opened,
                            tw_error *error);
