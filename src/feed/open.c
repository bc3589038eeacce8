#include "feed/open.h"

#include "base/interrupt.h"
#include "feed/formats/manifests.h"
#include "feed/formats/megatron_check.h"
#include "feed/kinds.h"
#include "feed/scannable.h"

#include <inttypes.h>
#include <stdio.h>

tw_status decoder_choose(const tw_loader_options *options, const decoder_ops **chosen,
                         tw_error *error)
{
    *chosen = NULL;
    for (const decoder_ops *const *ops = decoders; *ops; ops++) {
        if (!(*ops)->is_asked_for(options)) {
            continue;
        }
        if (*chosen) {
            return fail(error, TW_INVALID, "samples are either %s or %s", (*chosen)->name,
                        (*ops)->name);
        }
        *chosen = *ops;
    }
    return TW_OK;
}

static void point_to_scan(const samples_request *request, interrupter stop, tw_error *error)
{
    char example[TW_KEY_BYTES];
    dataset_request again = {request->address, request->store, .glob = request->options->glob,
                             .stop = stop};
    if (address_needs_scan(&again, example)) {
        tw_error cause = *error;
        error_set(error, cause.status,
                  "%s; to read the samples inside files like %s, pass tw.scan(url)", cause.message,
                  example);
    }
}

static tw_status warn_of_scannable(samples *s, tw_error *error)
{
    char key[TW_KEY_BYTES];
    slice name;
    TRY(name_of_object(s->dataset, s->dataset->count / 2, key, &name, error));
    if (s->fields.count == 0 && name_needs_scan(name)) {
        buffer_printf(&s->warning,
                      "%seach whole file is one sample; to read the samples inside files like %s, "
                      "pass tw.scan(url)",
                      s->warning.size > 0 ? "; " : "", name.data);
        buffer_text(&s->warning);
    }
    return TW_OK;
}

static tw_status open_samples(samples *s, const samples_request *request, tw_error *error)
{
    const tw_loader_options *options = request->options;
    const decoder_ops *chosen = NULL;
    name_filter filter = {0};
    TRY(decoder_choose(options, &chosen, error));
    if (chosen && chosen->choose_names) {
        TRY(chosen->choose_names(options, &filter, error));
    }
    TRY(selection_find(s, request, &filter, error));

    for (size_t i = 0; !s->format; i++) {
        s->format = formats[i]->accepts(s, options) ? formats[i] : NULL;
    }
    if (s->format->open) {
        TRY(samples_need_all(s, error));
        TRY(s->format->open(s, options, error));
    }
    samples_end_reading(s);
    if (options->arrays && s->format->cuts_objects) {
        TRY(megatron_check_samples(s, request, error));
    }
    if (s->index.failed) {
        return fail_memory(error);
    }
    if (s->count == 0 || s->count > DATASET_SAMPLES_MAX) {
        char size[48] = "";
        if (s->sample_bytes > 0) {
            snprintf(size, sizeof size, " of %" PRIu64 " bytes", s->sample_bytes);
        }
        return fail(error, TW_INVALID,
                    "the objects hold %" PRIu64 " samples%s; expected 1 to %" PRIu64, s->count,
                    size, DATASET_SAMPLES_MAX);
    }
    TRY(notes_write(&s->notes, &s->warning, error));
    TRY(warn_of_scannable(s, error));
    uint64_t piece_bytes = s->format->cuts_objects ? SLICE_BYTES : MIB;
    return dataset_use_cache(s->dataset, options->cache_dir, options->cache_bytes,
                             s->count * s->columns + s->bytes / piece_bytes, error);
}

tw_status samples_open(samples *s, const samples_request *request, tw_error *error)
{
    s->stop = (interrupter){request->options->interrupted, request->options->interrupted_context};
    interrupter outer = interrupt_watch(s->stop);
    tw_status status = open_samples(s, request, error);
    if (error && (status == TW_NOT_FOUND || status == TW_INVALID)) {
        point_to_scan(request, s->stop, error);
    }
    interrupt_watch(outer);
    /* The last step may have been interrupted, and have run to its end all the same. */
    return status == TW_OK ? interrupter_check(s->stop, error) : status;
}
