/* Raw tokens that are read with the wrong dtype look like tokens all the same. Megatron's .bin
 * files have their dtype in the .idx beside them, which a glob like "*.bin" leaves out of the
 * listing. */
#pragma once

#include "feed/formats/samples.h"

/* Fails if the index of one of the samples' objects has another dtype than the samples. */
tw_status megatron_check_samples(const samples *s, const samples_request *request, tw_error *error);
