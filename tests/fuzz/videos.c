#include "feed/media/bitstream.h"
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
