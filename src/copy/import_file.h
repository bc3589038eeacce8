/* Importing one file. */
#pragma once

#include "copy/import_object.h"

#include <sys/stat.h>

/* Stages the file as an object, or sets `*unchanged`. Adds the bytes that it copies to the task. */
tw_status import_file(importer *im, int folder_fd, const char *path, url name, const existing *old,
                      bool *unchanged, tw_error *error);

/* The origin that a copy of the file keeps, or 0 if the file is too fresh to have one. */
uint64_t import_origin_of(const struct stat *info);
