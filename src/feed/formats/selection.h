/* Which objects under an address are samples, their fields and their labels. */
#pragma once

#include "feed/formats/samples.h"

/* Lists the dataset, and takes each object, or each group of fields, for one sample. */
tw_status selection_make(samples *s, const samples_request *request, const name_filter *filter,
                         tw_error *error);
