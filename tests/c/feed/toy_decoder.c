/* An example of a decoder. It turns each sample into a histogram of its bytes: 256 of int32. An
 * empty sample counts as damaged, and is skipped. */
#include "feed/decoders/decoder.h"

#include <stdlib.h>

typedef int32_t histogram[256];

/* A real decoder looks at its own field of the options. */
static bool is_asked_for(const tw_loader_options *options)
{
    return true;
}

static tw_status open_histograms(decoder *d, const tw_loader_options *options, tw_error *error)
{
    d->type = (array_type){dtype_named("int32"), 1, {256}};
    d->output_bytes = sizeof(histogram);
    d->skips_damaged = true;
    return TW_OK;
}

static tw_status count_bytes(decode_job *job, histogram *output, void *stream, tw_error *error)
{
    size_t kept = 0;
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        slice input = decode_input(job, i);
        if (input.size == 0) {
            TRY(decode_note_damage(job, i, fail(error, TW_CORRUPT, "the sample is empty"), error));
        }
        if (job->damage[i]) {
            continue;
        }
        for (size_t at = 0; at < input.size; at++) {
            output[kept][(uint8_t)input.data[at]]++;
        }
        kept++;
    }
    return batch_copy_in(job->to, output, decode_output(job), kept * sizeof *output, stream, error);
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    void *stream = NULL; /* the GPU's default one; a fast decoder opens its own */
    histogram *output = calloc(job->from->view.count, sizeof *output);
    tw_status status = output ? count_bytes(job, output, stream, error) : fail_memory(error);
    status = decoder_finish(d, job, status, stream, error);
    free(output);
    return status;
}

const decoder_ops toy_decoder = {
    .name = "histograms",
    .reads_host_memory = true,
    .is_asked_for = is_asked_for,
    .open = open_histograms,
    .decode = decode,
};
