/* For a web server that ignores ranges, and sends all of a file whatever is asked. Each large file
 * is downloaded once, at its first read, into one temporary file that has a place for them all. */
#pragma once

#include "source/remote_kind.h"

typedef struct file_copies file_copies;

/* It takes no disk space before the first download. */
tw_status file_copies_open(const dataset *d, file_copies **opened, tw_error *error);
void file_copies_close(file_copies *c);

/* As s3_fetch_all. Several threads may call it at once. */
tw_status file_copies_fetch(file_copies *c, const remote_access *a, s3_fetch *f, tw_error *error);
