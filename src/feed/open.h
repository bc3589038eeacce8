/* Chooses the decoder and the format that a caller's options and dataset call for. */
#pragma once

#include "feed/decoders/decoder.h"

/* Gives NULL if the options ask for none. */
tw_status decoder_choose(const tw_loader_options *options, const decoder_ops **chosen,
                         tw_error *error);

/* Lists the objects whose names the decoder takes, and has a format find the samples in them. */
tw_status samples_open(samples *s, const samples_request *request, tw_error *error);
