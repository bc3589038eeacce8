/* The back end that keeps a store in S3 for many nodes. A commit is an entry in a log. */
#pragma once

#include "store/store.h"

extern const store_backend shared_backend;

/* The same, but with the catalog in PostgreSQL. */
extern const store_backend postgres_backend;
