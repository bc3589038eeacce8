/* Tells the files that have many samples inside, which only a scan finds. */
#pragma once

#include "source/dataset.h"

bool name_needs_scan(slice name);

/* Whether such files make up much of what is under an address, going by its first names. If so,
 * `example` gets one. */
bool address_needs_scan(const dataset_request *request, char example[TW_KEY_BYTES]);
