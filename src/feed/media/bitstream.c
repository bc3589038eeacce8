/* A frame of H.264 or HEVC is a row of *NAL units*. In a file each has its length in front, and the
 * units that describe the sequence, its *parameter sets*, are in the track's header (ISO 14496-15).
 * A decoder wants a start code in front of each unit, and the sets in the stream (Annex B). VP9's
 * packets stay as they are. */
#include "feed/media/bitstream.h"

#define AVCC_LENGTH_AT 4
#define HVCC_LENGTH_AT 21
#define SEI_ORIENTATION 47
#define VP9_SYNC_CODE 0x498342

static uint32_t take_number(cursor *c, size_t size)
{
    slice bytes = cursor_bytes(c, size);
    uint32_t value = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        value = value << 8 | (uint8_t)bytes.data[i];
    }
    return value;
}

static void add_unit(buffer *to, slice unit)
{
    buffer_append(to, "\0\0\1", 3);
    buffer_add(to, unit);
}

static void add_sets(cursor *c, uint32_t count, buffer *to)
{
    for (uint32_t i = 0; i < count && !c->failed; i++) {
        add_unit(to, cursor_bytes(c, take_number(c, 2)));
    }
}

/* The profiles are Baseline, Main, High and High 10. Later ones may be lossless. */
static bool start_h264(bitstream *b, slice packet, buffer *to)
{
    cursor c = {b->header};
    uint32_t version = take_number(&c, 1);
    uint32_t profile = take_number(&c, 1);
    cursor_bytes(&c, AVCC_LENGTH_AT - 2);
    b->length_bytes = (take_number(&c, 1) & 3) + 1;
    add_sets(&c, take_number(&c, 1) & 31, to);
    add_sets(&c, take_number(&c, 1), to);
    return !c.failed && version == 1 && profile <= 110;
}

/* The profiles are Main, Main 10, Main Still Picture and the range extensions. */
static bool start_hevc(bitstream *b, slice packet, buffer *to)
{
    cursor c = {b->header};
    uint32_t version = take_number(&c, 1);
    uint32_t profile = take_number(&c, 1) & 31;
    cursor_bytes(&c, HVCC_LENGTH_AT - 2);
    uint32_t bits = take_number(&c, 1);
    b->length_bytes = (bits & 3) + 1;
    b->temporal_layers = bits >> 3 & 7;
    for (uint32_t arrays = take_number(&c, 1); arrays > 0; arrays--) {
        cursor_bytes(&c, 1);
        add_sets(&c, take_number(&c, 2), to);
    }
    return !c.failed && version == 1 && profile <= 4;
}

/* Profiles 0 and 2 are 4:2:0. A keyframe names its colours after its sync code, and in profile 2
 * after one more bit. */
static bool start_vp9(bitstream *b, slice packet, buffer *to)
{
    static const int matrices[8] = {MATRIX_UNSPECIFIED, 5, 1, 6, 7, 9, 3, 0};
    cursor c = {packet};
    uint32_t first = take_number(&c, 1);
    bool is_keyframe = (first & 0xEC) == 0x80 && take_number(&c, 3) == VP9_SYNC_CODE;
    uint32_t colours = take_number(&c, 1) >> (first & 0x10 ? 3 : 4);
    b->matrix = matrices[colours >> 1 & 7];
    b->is_full_range = colours & 1;
    return !c.failed && is_keyframe;
}

/* An SEI message's type and size are each a sum of bytes. */
static size_t take_sum(cursor *c)
{
    size_t sum = 0;
    for (uint32_t byte = UINT8_MAX; byte == UINT8_MAX; sum += byte) {
        byte = take_number(c, 1);
    }
    return sum;
}

static bool turns_frames(cursor messages)
{
    while (messages.rest.size > 1 && !messages.failed) {
        if (take_sum(&messages) == SEI_ORIENTATION) {
            return true;
        }
        cursor_bytes(&messages, take_sum(&messages));
    }
    return false;
}

/* An encoder escapes two zeros and a byte below 3, so that no unit holds a start code. Damage often
 * leaves zeros, which NVDEC may paint over. Some writers pad a unit's end with them. */
static bool is_escaped(slice unit)
{
    while (unit.size > 0 && unit.data[unit.size - 1] == 0) {
        unit.size--;
    }
    const char *end = unit.data + unit.size;
    for (const char *at = unit.data; (at = memchr(at, 0, (size_t)(end - at))); at++) {
        if (at[1] == 0 && (uint8_t)at[2] < 3) {
            return false;
        }
    }
    return true;
}

typedef struct unit_facts {
    bool is_slice;
    bool is_disposable;
    bool is_sei;
    bool is_foreign; /* of a second view, a layer of alpha, or Dolby Vision */
} unit_facts;

static unit_facts inspect_h264(const bitstream *b, cursor *unit)
{
    uint32_t header = take_number(unit, 1);
    uint32_t type = header & 31;
    return (unit_facts){type >= 1 && type <= 5, header >> 5 == 0, type == 6, type >= 14};
}

/* The even types up to 14 are no references within their temporal layer. */
static unit_facts inspect_hevc(const bitstream *b, cursor *unit)
{
    uint32_t header = take_number(unit, 2);
    uint32_t type = header >> 9 & 63;
    bool is_topmost = (header & 7) == b->temporal_layers;
    return (unit_facts){type < 32, type <= 14 && type % 2 == 0 && is_topmost, type == 39,
                        type >= 41 || (header >> 3 & 63) > 0};
}

static const struct {
    bool (*start)(bitstream *b, slice packet, buffer *to);
    unit_facts (*inspect)(const bitstream *b, cursor *unit); /* NULL if it has no NAL units */
} codecs[] = {
    [CODEC_H264] = {start_h264, inspect_h264},
    [CODEC_HEVC] = {start_hevc, inspect_hevc},
    [CODEC_VP9] = {start_vp9},
};

bool bitstream_add(bitstream *b, slice packet, bool is_first, buffer *to, bool *is_disposable)
{
    if (is_first && !codecs[b->codec].start(b, packet, to)) {
        return false;
    }
    *is_disposable = codecs[b->codec].inspect != NULL;
    if (!codecs[b->codec].inspect) {
        buffer_add(to, packet);
        return packet.size > 0;
    }
    bool has_slice = false;
    for (cursor c = {packet}; c.rest.size > 0;) {
        slice unit = cursor_bytes(&c, take_number(&c, b->length_bytes));
        cursor body = {unit};
        unit_facts facts = codecs[b->codec].inspect(b, &body);
        if (body.failed || !is_escaped(unit) || (facts.is_sei && turns_frames(body))) {
            return false;
        }
        if (!facts.is_foreign) {
            add_unit(to, unit);
            has_slice |= facts.is_slice;
            *is_disposable &= facts.is_disposable || !facts.is_slice;
        }
    }
    return has_slice;
}
