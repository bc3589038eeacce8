/* Importing one file. */
#pragma once

#include "copy/import_object.h"

/* Stages the file as an object, or sets `*unchanged`. Adds the bytes that it copies to the task. */
tw_status import_file(importer *im, int folder_fd, const char *path, url name, const existing *old,
                      bool *unchanged, tw_error *error);
