#include "feed/media/bitstream.h"
#include "feed/media/flac.h"
#include "fuzz.h"

/* The codec, the size of the track's header, that header, and a packet. */
void fuzz_bitstream(slice input)
{
    if (input.size < 2) {
        return;
    }
    cursor c = {slice_from(input, 2)};
    bitstream stream = {(uint8_t)input.data[0] % (CODEC_VP9 + 1),
                        cursor_bytes(&c, (uint8_t)input.data[1])};
    buffer first = {0};
    buffer later = {0};
    bool is_disposable = false;
    if (bitstream_add(&stream, c.rest, true, &first, &is_disposable)) {
        REQUIRE(bitstream_add(&stream, c.rest, false, &later, &is_disposable));
        REQUIRE(later.size > 0 && later.size <= first.size && first.size <= 2 * input.size);
        REQUIRE(memcmp(first.data + first.size - later.size, later.data, later.size) == 0);
    }
    buffer_free(&first);
    buffer_free(&later);
}

void fuzz_flac(slice input)
{
    flac_file f;
    buffer scratch = {0};
    buffer mono = {0};
    for (int frames = flac_open(&f, input) ? 4 : 0; frames > 0; frames--) {
        size_t before = f.rest.size;
        if (!flac_next(&f, &scratch, &mono)) {
            break;
        }
        REQUIRE(f.rest.size < before && mono.size > 0 && BUFFER_COUNT(mono, float) <= 65536);
    }
    buffer_free(&scratch);
    buffer_free(&mono);
}
