#include "feed/decoders/crop.h"
#include "feed/decoders/resample.h"
#include "feed/media/image_file.h"
#include "feed/media/jpeg_file.h"
#include "fuzz.h"

#include <stdlib.h>

#define PIXELS_MAX (1U << 20)
#define SIDE 5

/* What the host does before the CUDA cores take a JPEG. */
static void stage_scan(slice file)
{
    baseline_job job;
    buffer interval_ends = {0};
    uint8_t *scan = malloc(file.size);
    if (jpeg_read_baseline(file, &job, scan, &interval_ends)) {
        REQUIRE(job.scan_bits > 0 && job.scan_bits / 8 < file.size);
        REQUIRE(job.components == 1 || job.components == 3);
    }
    buffer_free(&interval_ends);
    free(scan);
}

/* The first byte chooses the options and the crop. */
void fuzz_image(slice input)
{
    if (input.size == 0) {
        return;
    }
    uint8_t choice = (uint8_t)input.data[0];
    slice file = slice_from(input, 1);
    tw_images_options given = {sizeof given, SIDE, .train = choice & 1, .dtype = "uint8"};
    given.interpolation = (tw_interpolation)(choice >> 1 & 1);
    given.fit = (tw_fit)(choice % 3);
    given.exif_orientation = choice & 2;
    tw_images_options o;
    resample_format format;
    image_facts facts;
    tw_error error;
    REQUIRE(crop_read_options(&given, &o, &format, &error) == TW_OK);
    if (image_inspect(&o, file, &facts, &error) != TW_OK ||
        facts.width * facts.height > PIXELS_MAX) {
        return;
    }
    if (facts.suits_gpu) {
        stage_scan(file);
    }
    crop c = crop_plan(&o, choice, facts.width, facts.height);
    image_region region = crop_needs(&o, &c);
    buffer pixels = {0};
    buffer weights = {0};
    if (image_decode(&o, file, &facts, &region, &pixels, &error) == TW_OK) {
        size_t pitch = 3 * region_pixels(&region, region.x);
        REQUIRE(pixels.size == pitch * region_pixels(&region, region.y));
        uint8_t output[3 * SIDE * SIDE];
        resample_job job = crop_job(&c, &region, (uintptr_t)pixels.data, pitch);
        job.target = (uintptr_t)output;
        REQUIRE(resample_on_host(&job, &format, &weights));
    }
    if (image_decode_classes(&o, file, &facts, &pixels, &error) == TW_OK) {
        REQUIRE(BUFFER_COUNT(pixels, uint32_t) == (size_t)facts.width * facts.height);
    }
    buffer_free(&pixels);
    buffer_free(&weights);
}
