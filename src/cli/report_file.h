/* A file that `fleet` or `accept` writes. A path of "-" is standard output. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdio.h>

#define PAGE_START "<!doctype html>"

bool report_is_stdout(const char *path);

/* Refuses a file that exists, unless it begins with `start` as an earlier report would. Either may
 * be NULL. */
tw_status report_check(const char *path, const char *start, tw_error *error);

tw_status report_open(const char *path, FILE **out, tw_error *error);

/* Returns `status`, unless that is TW_OK and the file could not be written. */
tw_status report_close(const char *path, FILE *out, tw_status status, tw_error *error);
