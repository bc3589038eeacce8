#include "feed/media/ffmpeg.h"

#include "base/base.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>

enum {
    AVFORMAT,
    SWRESAMPLE,
    SWSCALE,
    LIBRARIES
};

typedef struct ffmpeg_release {
    unsigned majors[LIBRARIES];

    /* Where fields lie, in bytes. */
    size_t stream_facts;
    size_t stream_codec;
    size_t container_duration;
    size_t frame_errors;
} ffmpeg_release;

/* FFmpeg 8, 7, 6 and 5.1. */
static const ffmpeg_release releases[] = {
    {{62, 6, 9}, 32, 16, 104, 320},
    {{61, 5, 8}, 32, 16, 104, 344},
    {{60, 4, 7}, 32, 16, 72, 376},
    {{59, 4, 6}, 16, 208, 72, 376},
};

#define SYMBOL(name) LIBRARY_SYMBOL(ffmpeg, name, false)
static const library_symbol avformat_symbols[] = {
    AVFORMAT_FUNCTIONS(SYMBOL) LIBRARY_SYMBOL(ffmpeg, av_stream_get_side_data, true)};
static const library_symbol swresample_symbols[] = {SWRESAMPLE_FUNCTIONS(SYMBOL)};
static const library_symbol swscale_symbols[] = {SWSCALE_FUNCTIONS(SYMBOL)};

static const struct {
    const char *name;
    const library_symbol *symbols;
    size_t count;
} libraries[LIBRARIES] = {
    {"libavformat", avformat_symbols, COUNT_OF(avformat_symbols)},
    {"libswresample", swresample_symbols, COUNT_OF(swresample_symbols)},
    {"libswscale", swscale_symbols, COUNT_OF(swscale_symbols)},
};

/* A wheel's libraries have names like libavformat-f7406a49.so.62.12.103. */
static bool load_library(ffmpeg *av, const char *folder, size_t library, unsigned major)
{
    char file[PATH_MAX];
    glob_t found = {0};
    const char *name = libraries[library].name;
    if (folder) {
        snprintf(file, sizeof file, "%s/%s*.so.%u*", folder, name, major);
    } else {
        snprintf(file, sizeof file, "%s.so.%u", name, major);
    }
    bool matches = folder && glob(file, 0, NULL, &found) == 0;
    tw_status status = library_load(matches ? found.gl_pathv[0] : file, libraries[library].symbols,
                                    libraries[library].count, av, NULL);
    globfree(&found);
    return status == TW_OK;
}

static bool load_any_release(ffmpeg *av, const char *folder)
{
    for (av->release = releases; av->release < releases + COUNT_OF(releases); av->release++) {
        size_t loaded = 0;
        while (loaded < LIBRARIES &&
               load_library(av, folder, loaded, av->release->majors[loaded])) {
            loaded++;
        }
        if (loaded == LIBRARIES) {
            return true;
        }
    }
    return false;
}

tw_status ffmpeg_load(ffmpeg *av, const char *folder, tw_error *error)
{
    if (!(folder && load_any_release(av, folder)) && !load_any_release(av, NULL)) {
        return fail(error, TW_UNSUPPORTED,
                    "audio and video need the libraries of FFmpeg 5.1 to 8, and none were found; "
                    "`pip install av` brings them, and so does the system's package ffmpeg");
    }
    /* Failures reach the caller as errors. FFmpeg's own lines would not name the sample. */
    av->av_log_set_level(AV_LOG_QUIET);
    return TW_OK;
}

stream_facts *ffmpeg_stream_facts(const ffmpeg *av, AVStream *stream)
{
    return (void *)((char *)stream + av->release->stream_facts);
}

const AVCodecParameters *ffmpeg_stream_codec(const ffmpeg *av, const AVStream *stream)
{
    const void *field = (const char *)stream + av->release->stream_codec;
    return *(AVCodecParameters *const *)field;
}

/* FFmpeg 8 keeps a stream's side data in its parameters, after `extradata_size`. */
const uint8_t *ffmpeg_stream_matrix(const ffmpeg *av, const AVStream *stream)
{
    if (av->av_stream_get_side_data) {
        return av->av_stream_get_side_data(stream, AV_PKT_DATA_DISPLAYMATRIX, NULL);
    }
    const struct {
        int extradata_size;
        const AVPacketSideData *items;
        int count;
    } *side = (const void *)&ffmpeg_stream_codec(av, stream)->extradata_size;
    for (int i = 0; i < side->count; i++) {
        if (side->items[i].type == AV_PKT_DATA_DISPLAYMATRIX) {
            return side->items[i].data;
        }
    }
    return NULL;
}

int64_t ffmpeg_container_duration(const ffmpeg *av, const AVFormatContext *container)
{
    const void *field = (const char *)container + av->release->container_duration;
    return *(const int64_t *)field;
}

bool ffmpeg_frame_is_damaged(const ffmpeg *av, const AVFrame *frame)
{
    const void *field = (const char *)frame + av->release->frame_errors;
    return *(const int *)field != 0;
}

void *ffmpeg_codec_field(const ffmpeg *av, AVCodecContext *codec, const char *option)
{
    return (char *)codec + av->av_opt_find(codec, option, NULL, 0, 0)->offset;
}

tw_status ffmpeg_fail(const ffmpeg *av, int result, const char *what, tw_error *error)
{
    char cause[AV_ERROR_MAX_STRING_SIZE] = "";
    av->av_strerror(result, cause, sizeof cause);
    return fail(error, TW_CORRUPT, "%s (FFmpeg: %s)", what, cause);
}
