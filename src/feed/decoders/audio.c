/* The decoder for sound: mono float32 samples at one rate, cut or padded to one length. */
#include "base/options.h"
#include "feed/decoders/cpu_pool.h"
#include "feed/media/waveform.h"

#include <math.h>
#include <stdlib.h>

#define DEFAULT_RATE 16000
#define DEFAULT_SECONDS 30

/* Over four hours at 16 kHz. */
#define SAMPLES_MAX (1U << 28)

typedef struct audio_state {
    ffmpeg av;
    uint32_t rate;
    uint32_t samples;
    cpu_pool pool;
    waveform_reader readers[CPU_WORKERS_MAX];
} audio_state;

static bool is_asked_for(const tw_loader_options *options)
{
    return options->audio;
}

static tw_status choose_names(const tw_loader_options *options, name_filter *filter,
                              tw_error *error)
{
    *filter = (name_filter){
        .drops_junk = true,
        .expects_labels = true,
        .extensions = AUDIO_EXTENSIONS ";" VIDEO_EXTENSIONS,
        .may_be_sample = name_is_no_sidecar,
        .advice = "none ends in .wav, .flac, .mp3, .opus or .m4a; a glob like \"*\" takes others",
    };
    return TW_OK;
}

static tw_status decode_sample(const decoder *d, const decode_job *job, uint32_t i, unsigned worker,
                               void *result, void *extra, tw_error *error)
{
    audio_state *s = d->state;
    slice file = decode_input(job, i);
    media_input input = {file.size, file.data, .cancelled = &d->engine->cancelled};
    float *mono = result;
    uint32_t length = 0;
    TRY(waveform_read(&s->readers[worker], &s->av, &input, s->rate, mono, s->samples, &length,
                      error));
    memset(mono + length, 0, (s->samples - length) * sizeof *mono);
    *(int64_t *)extra = length;
    return TW_OK;
}

static tw_status open_audio(decoder *d, const tw_loader_options *options, tw_error *error)
{
    tw_audio_options o;
    TRY(options_read(&o, options->audio, error));
    o.rate = o.rate ? o.rate : DEFAULT_RATE;
    if (o.rate < AUDIO_RATE_MIN || o.rate > AUDIO_RATE_MAX) {
        return fail(error, TW_INVALID, "the rate is %u Hz; expected %d to %d", o.rate,
                    AUDIO_RATE_MIN, AUDIO_RATE_MAX);
    }
    double count = round((o.seconds != 0 ? o.seconds : DEFAULT_SECONDS) * o.rate);
    if (!(count >= 1 && count <= SAMPLES_MAX)) {
        return fail(error, TW_INVALID, "%g seconds are %.0f samples; expected 1 to %u", o.seconds,
                    count, SAMPLES_MAX);
    }
    audio_state *s = d->state = calloc(1, sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    s->rate = o.rate;
    s->samples = (uint32_t)count;
    d->type = (array_type){dtype_named("float32"), 1, {s->samples}};
    d->output_bytes = array_bytes(&d->type);
    d->skips_damaged = o.skip_corrupt;
    TRY(schema_add(&d->extras, &(field){"lengths", TW_KIND_NUMBER, {dtype_named("int64")}}, error));
    TRY(ffmpeg_load(&s->av, o.ffmpeg_folder, error));
    return cpu_pool_open(&s->pool, d, decode_sample, error);
}

static void close_audio(decoder *d)
{
    audio_state *s = d->state;
    for (size_t i = 0; i < CPU_WORKERS_MAX; i++) {
        waveform_reader_free(&s->readers[i], &s->av);
    }
    cpu_pool_close(&s->pool);
    free(s);
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    return cpu_pool_decode(&((audio_state *)d->state)->pool, d, job, error);
}

static void add_stats(const decoder *d, tw_loader_stats *stats)
{
    cpu_pool_add_stats(&((const audio_state *)d->state)->pool, stats);
}

const decoder_ops audio_decoder = {
    .name = "sounds",
    .reads_host_memory = true,
    .is_slow = true,
    .field_names = AUDIO_EXTENSIONS ";audio",
    .is_asked_for = is_asked_for,
    .choose_names = choose_names,
    .open = open_audio,
    .close = close_audio,
    .take_field = decoder_take_bytes,
    .decode = decode,
    .add_stats = add_stats,
};
