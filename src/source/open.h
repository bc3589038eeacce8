/* Opening a dataset, for those who need nothing else of its source. */
#pragma once

#include "source/dataset.h"

/* An address with no sample under it is TW_NOT_FOUND. */
tw_status dataset_open(const dataset_request *request, dataset **opened, tw_error *error);

/* Whether it is a path, so that each sample costs an open. */
bool address_is_file_tree(const char *address);
