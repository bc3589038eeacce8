/* The decoder for arrays. Their format has found their type and left their headers out, so the
 * bytes are a tensor as they are. */
#include "base/options.h"
#include "feed/decoders/decoder.h"
#include "feed/formats/names.h"

static bool is_asked_for(const tw_loader_options *options)
{
    return options->arrays && !options->source;
}

static bool may_be_array(slice name)
{
    return name_is_among(name_extension(name), slice_of(ARRAY_EXTENSIONS));
}

static tw_status choose_names(const tw_loader_options *options, name_filter *filter,
                              tw_error *error)
{
    tw_arrays_options o;
    TRY(options_read(&o, options->arrays, error));
    if (o.dtype && !dtype_named(o.dtype)) {
        return fail(error, TW_INVALID,
                    "the dtype is \"%s\"; expected a name like uint16 or float32", o.dtype);
    }
    bool sound = o.rank <= TW_RANK_MAX && (unsigned)o.split <= TW_SPLIT_NEVER;
    for (uint32_t i = 0; sound && o.shape && i < o.rank; i++) {
        sound = o.shape[i] > 0;
    }
    if (!sound) {
        return fail(error, TW_INVALID, "a shape has up to %d sides, each 1 or more", TW_RANK_MAX);
    }
    *filter =
        (name_filter){.drops_junk = true,
                      .extensions = o.dtype ? NULL : "npy",
                      .other_extensions = o.dtype ? NULL : "npz",
                      .may_be_sample = may_be_array,
                      .advice = "none ends in .npy or .npz; raw records need a dtype and a shape"};
    return TW_OK;
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    batch_set_type(job->to, 0, &d->samples->type, false);
    return TW_OK;
}

const decoder_ops arrays_decoder = {
    .name = "arrays",
    .is_asked_for = is_asked_for,
    .choose_names = choose_names,
    .decode = decode,
};
