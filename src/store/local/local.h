/* The local back end. The folder is the store, and SQLite's commit is the store's commit. */
#pragma once

#include "store/store.h"

extern const store_backend local_backend;
