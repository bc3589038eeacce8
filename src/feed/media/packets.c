/* Packets come in the order of decoding, which is not that of their times. The earliest ones so far
 * are kept in a sorted list, until no later packet can enter it. An MP4 file shows that point by
 * its times of decoding. In other files it comes after the most frames that a codec may reorder. */
#include "feed/media/packets.h"

#define REORDERED_MAX 16

typedef struct hardware_codec {
    enum AVCodecID id;
    video_codec codec;
    size_t reordered_max;
} hardware_codec;

static const hardware_codec codecs[] = {
    {AV_CODEC_ID_H264, CODEC_H264, REORDERED_MAX},
    {AV_CODEC_ID_HEVC, CODEC_HEVC, REORDERED_MAX},
    {AV_CODEC_ID_VP9, CODEC_VP9, 0},
};

static const hardware_codec *find_codec(const track *t)
{
    for (const hardware_codec *c = codecs; c < codecs + COUNT_OF(codecs); c++) {
        if (c->id == ffmpeg_stream_codec(t->av, t->stream)->codec_id) {
            return c;
        }
    }
    return NULL;
}

/* FFmpeg converts the colours of odd sizes in another way. */
bool packets_suit_hardware(const track *t)
{
    return find_codec(t) && t->width > 0 && t->height > 0 && (t->width | t->height) % 2 == 0;
}

static tw_status refuse(tw_error *error, const char *reason)
{
    return fail(error, TW_UNSUPPORTED, "the clip is not for a hardware decoder: %s", reason);
}

static tw_status add_packet(clip_packets *p, const track *t, tw_error *error)
{
    const AVPacket *packet = t->packet;
    bool is_first = p->frames.size == 0;
    if (packet->pts == AV_NOPTS_VALUE || packet->flags & AV_PKT_FLAG_CORRUPT ||
        (is_first && !(packet->flags & AV_PKT_FLAG_KEY)) ||
        t->av->av_packet_get_side_data(packet, AV_PKT_DATA_NEW_EXTRADATA, NULL)) {
        return refuse(error, "a packet is irregular");
    }
    size_t before = p->bytes.size;
    coded_frame frame = {.time = packet->pts, .number = NOT_IN_CLIP};
    if (!bitstream_add(&p->stream, (slice){(const char *)packet->data, (size_t)packet->size},
                       is_first, &p->bytes, &frame.is_disposable)) {
        return refuse(error, "its bytes are damaged, or of a rare kind");
    }
    frame.size = p->bytes.size - before;
    buffer_append(&p->frames, &frame, sizeof frame);
    return p->bytes.failed || p->frames.failed ? fail_memory(error) : TW_OK;
}

/* Sorts the latest frame into the list. `*is_later` if the list is full of earlier ones. */
static tw_status add_to_span(clip_packets *p, uint64_t span, bool *is_later, tw_error *error)
{
    const coded_frame *frames = BUFFER_ITEMS(p->frames, coded_frame);
    size_t latest = BUFFER_COUNT(p->frames, coded_frame) - 1;
    size_t at = BUFFER_COUNT(p->span, size_t);
    if (!BUFFER_PUSH(&p->span, size_t)) {
        return fail_memory(error);
    }
    size_t *places = BUFFER_ITEMS(p->span, size_t);
    for (size_t moved = 0; at > 0 && frames[places[at - 1]].time >= frames[latest].time; at--) {
        if (++moved > REORDERED_MAX || frames[places[at - 1]].time == frames[latest].time) {
            return refuse(error, "its times are out of order");
        }
        places[at] = places[at - 1];
    }
    places[at] = latest;
    *is_later = at == span;
    p->span.size = MIN(p->span.size, span * sizeof *places);
    return TW_OK;
}

static tw_status read_span(clip_packets *p, track *t, uint64_t span, uint64_t bytes_max,
                           tw_error *error)
{
    size_t reordered_max = find_codec(t)->reordered_max;
    for (size_t later = 0;;) {
        bool found = false;
        TRY(track_next_packet(t, &found, error));
        if (!found) {
            return TW_OK;
        }
        if (p->bytes.size + p->frames.size + (size_t)t->packet->size > bytes_max) {
            return refuse(error, "its packets do not fit the memory budget");
        }
        TRY(add_packet(p, t, error));
        /* An edit list marks the frames that it cuts off. */
        if (t->packet->pts >= t->wanted_from && !(t->packet->flags & AV_PKT_FLAG_DISCARD)) {
            bool is_later = false;
            TRY(add_to_span(p, span, &is_later, error));
            later += is_later;
        }
        if (BUFFER_COUNT(p->span, size_t) == span) {
            size_t last = BUFFER_ITEMS(p->span, size_t)[span - 1];
            bool has_index = t->facts->nb_frames > 0;
            if (later >= reordered_max ||
                (has_index && t->packet->dts >= BUFFER_ITEMS(p->frames, coded_frame)[last].time)) {
                return TW_OK;
            }
        }
    }
}

tw_status packets_gather(clip_packets *p, track *t, uint64_t span, uint32_t stride,
                         uint64_t bytes_max, uint64_t *counted, tw_error *error)
{
    const AVCodecParameters *codec = ffmpeg_stream_codec(t->av, t->stream);
    p->stream = (bitstream){find_codec(t)->codec,
                            {(const char *)codec->extradata, (size_t)codec->extradata_size}};
    buffer_clear(&p->bytes);
    buffer_clear(&p->frames);
    buffer_clear(&p->span);
    TRY(read_span(p, t, span, bytes_max, error));
    *counted = BUFFER_COUNT(p->span, size_t);
    coded_frame *frames = BUFFER_ITEMS(p->frames, coded_frame);
    const size_t *places = BUFFER_ITEMS(p->span, size_t);
    if (*counted > 0 && frames[places[0]].time < frames->time) {
        return refuse(error, "it starts before its keyframe");
    }
    p->clip = (coded_clip){p->stream.codec, t->width, t->height, p->bytes.data, frames};
    for (uint64_t i = 0; i < *counted; i += stride) {
        frames[places[i]].number = (uint32_t)(i / stride);
        p->clip.count = MAX(p->clip.count, places[i] + 1);
    }
    return TW_OK;
}

void packets_free(clip_packets *p)
{
    buffer_free(&p->bytes);
    buffer_free(&p->frames);
    buffer_free(&p->span);
}
