/* Which objects under an address are samples, their fields and their labels. */
#pragma once

#include "feed/formats/samples.h"

/* Fills in the dataset, the fields, the labels and their notes. With `only_npy`, other endings are
 * left out. */
tw_status selection_make(samples *s, const samples_request *request, bool only_npy,
                         tw_error *error);
