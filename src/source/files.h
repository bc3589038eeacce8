/* Plain files as a source: each sample is a file of its own, with no checksum. */
#pragma once

#include "source/dataset.h"

tw_status files_list(dataset *d, const dataset_request *request, tw_error *error);
