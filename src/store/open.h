/* Opening a store, with the back end that its address calls for. */
#pragma once

#include "store/store.h"

/* Opens the folder but not the catalog, which may be missing or damaged. */
tw_status store_open_folder(const char *folder, const tw_store_options *options, tw_store **opened,
                            tw_error *error);

/* What a store is opened for, beyond its options. store.h explains these. */
typedef struct store_purpose {
    bool saves;
    bool only_uploads;
    bool is_moving;
} store_purpose;

/* As tw_store_open. */
tw_status store_open_for(const char *folder, const tw_store_options *options, store_purpose purpose,
                         tw_store **store, tw_error *error);

/* What tw_store_open takes `given`, which may be NULL, to mean. */
tw_status store_choose_address(const char *given, char folder[PATH_MAX], tw_error *error);
