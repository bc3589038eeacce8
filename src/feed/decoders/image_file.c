#include "feed/decoders/image_file.h"

#include "gpu/jpeg.h"

#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>
#include <spng.h>

/* Each scan of a progressive JPEG costs a pass over the image, and can be a few bytes long. */
#define SCANS_MAX 256
#define PNG_CHUNKS_MAX_BYTES (64 * MIB)

static tw_status check_size(uint64_t width, uint64_t height, tw_error *error)
{
    if (width * height > IMAGE_PIXELS_MAX) {
        return fail(error, TW_CORRUPT, "the image claims %lu x %lu pixels, and the limit is %lu",
                    width, height, IMAGE_PIXELS_MAX);
    }
    return TW_OK;
}

/* ---- JPEG ---- */

typedef struct jpeg_reader {
    struct jpeg_decompress_struct info; /* first, as libjpeg hands this back */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    tw_status status;
    tw_error *error;
} jpeg_reader;

static void give_up(j_common_ptr info)
{
    jpeg_reader *r = (jpeg_reader *)info;
    char text[JMSG_LENGTH_MAX];
    info->err->format_message(info, text);
    r->status = info->err->msg_code == JERR_OUT_OF_MEMORY
                    ? fail_memory(r->error)
                    : fail(r->error, TW_CORRUPT, "the JPEG does not decode: %s", text);
    longjmp(r->escape, 1);
}

/* libjpeg would go on past these with grey or noise. Other warnings leave the image whole. */
static void judge_warning(j_common_ptr info, int level)
{
    int code = info->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
        give_up(info);
    }
}

static void count_scans(j_common_ptr info)
{
    jpeg_reader *r = (jpeg_reader *)info;
    if (r->info.input_scan_number > SCANS_MAX) {
        r->status = fail(r->error, TW_CORRUPT, "the JPEG has over %d scans", SCANS_MAX);
        longjmp(r->escape, 1);
    }
}

/* nvJPEG does not notice a file that is cut short. In a whole one, the first marker after the
 * scan's bytes ends the image. */
static bool scan_is_whole(const uint8_t *at, const uint8_t *end)
{
    while ((at = memchr(at, 0xff, (size_t)(end - at))) && ++at < end) {
        if (*at != 0 && *at != 0xff && (*at & 0xf8) != JPEG_RST0) {
            return *at == JPEG_EOI;
        }
    }
    return false;
}

/* nvJPEG garbles RGB JPEGs, and grey ones whose sampling factors are not 1. */
static void describe_jpeg(const struct jpeg_decompress_struct *info, image_facts *facts)
{
    const jpeg_component_info *c = info->comp_info;
    *facts = (image_facts){info->image_width, info->image_height, false, c->h_samp_factor == 2,
                           c->v_samp_factor == 2};
    bool usual =
        info->jpeg_color_space == JCS_YCbCr
            ? c->h_samp_factor <= 2 && c->v_samp_factor <= c->h_samp_factor
            : info->jpeg_color_space == JCS_GRAYSCALE && c->h_samp_factor * c->v_samp_factor == 1;
    for (int i = 1; i < info->num_components; i++) {
        usual &= c[i].h_samp_factor * c[i].v_samp_factor == 1;
    }
    if (info->progressive_mode || info->comps_in_scan < info->num_components) {
        /* All coefficients are kept until the last scan. */
        for (int i = 0; i < info->num_components; i++) {
            facts->working_bytes += sizeof(JBLOCK) * c[i].width_in_blocks * c[i].height_in_blocks;
        }
    }
    const uint8_t *scan = info->src->next_input_byte;
    facts->suits_gpu = usual && !info->progressive_mode && !info->arith_code &&
                       info->comps_in_scan == info->num_components && info->dc_huff_tbl_ptrs[0] &&
                       MAX(facts->width, facts->height) <= JPEG_SIDE_MAX &&
                       scan_is_whole(scan, scan + info->src->bytes_in_buffer);
}

/* The inks are stored inverted, as Adobe writes them. */
static void mix_inks(uint8_t *row, size_t width)
{
    for (size_t x = 0; x < width; x++) {
        unsigned white = row[4 * x + 3];
        for (size_t c = 0; c < 3; c++) {
            row[3 * x + c] = (uint8_t)((row[4 * x + c] * white + 127) / 255);
        }
    }
}

static tw_status read_rows(struct jpeg_decompress_struct *info, buffer *pixels, tw_error *error)
{
    bool inks = info->num_components == 4;
    info->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(info);
    size_t pitch = 3 * (size_t)info->output_width;
    buffer_clear(pixels);
    if (!buffer_extend(pixels, pitch * info->output_height + info->output_width)) {
        return fail_memory(error);
    }
    while (info->output_scanline < info->output_height) {
        uint8_t *row = (uint8_t *)pixels->data + pitch * info->output_scanline;
        jpeg_read_scanlines(info, &row, 1);
        if (inks) {
            mix_inks(row, info->output_width);
        }
    }
    return TW_OK;
}

/* What changes after setjmp lies in the caller's frame. */
static void run_reader(jpeg_reader *r, slice data, image_facts *facts, buffer *pixels)
{
    if (setjmp(r->escape) != 0) {
        return;
    }
    jpeg_create_decompress(&r->info);
    r->info.progress = &r->progress;
    jpeg_mem_src(&r->info, (const uint8_t *)data.data, data.size);
    jpeg_read_header(&r->info, TRUE);
    r->status = check_size(r->info.image_width, r->info.image_height, r->error);
    if (r->status == TW_OK && pixels) {
        r->status = read_rows(&r->info, pixels, r->error);
    } else if (r->status == TW_OK) {
        describe_jpeg(&r->info, facts);
    }
}

static tw_status read_jpeg(slice data, image_facts *facts, buffer *pixels, tw_error *error)
{
    jpeg_reader r = {.progress.progress_monitor = count_scans, .error = error};
    r.info.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = give_up;
    r.errors.emit_message = judge_warning;
    run_reader(&r, data, facts, pixels);
    jpeg_destroy_decompress(&r.info);
    return r.status;
}

/* ---- PNG ---- */

static tw_status check_png(int code, tw_error *error)
{
    return code == 0 ? TW_OK
           : code == SPNG_EMEM
               ? fail_memory(error)
               : fail(error, TW_CORRUPT, "the PNG does not decode: %s", spng_strerror(code));
}

static tw_status run_png(spng_ctx *png, slice data, image_facts *facts, buffer *pixels,
                         tw_error *error)
{
    struct spng_ihdr header;
    spng_set_chunk_limits(png, PNG_CHUNKS_MAX_BYTES, PNG_CHUNKS_MAX_BYTES);
    TRY(check_png(spng_set_png_buffer(png, data.data, data.size), error));
    TRY(check_png(spng_get_ihdr(png, &header), error));
    TRY(check_size(header.width, header.height, error));
    if (!pixels) {
        *facts = (image_facts){header.width, header.height};
        return TW_OK;
    }
    size_t size = 3 * (size_t)header.width * header.height;
    buffer_clear(pixels);
    if (!buffer_extend(pixels, size)) {
        return fail_memory(error);
    }
    return check_png(spng_decode_image(png, pixels->data, size, SPNG_FMT_RGB8, 0), error);
}

static tw_status read_png(slice data, image_facts *facts, buffer *pixels, tw_error *error)
{
    spng_ctx *png = spng_ctx_new(0);
    tw_status status = png ? run_png(png, data, facts, pixels, error) : fail_memory(error);
    spng_ctx_free(png);
    return status;
}

static tw_status read_image(slice data, image_facts *facts, buffer *pixels, tw_error *error)
{
    if (slice_starts_with(data, slice_of("\xff\xd8"))) {
        return read_jpeg(data, facts, pixels, error);
    }
    if (slice_starts_with(data, slice_of("\x89PNG"))) {
        return read_png(data, facts, pixels, error);
    }
    return fail(error, TW_CORRUPT, "%s",
                data.size ? "this is neither a JPEG nor a PNG" : "this is empty, and so no image");
}

tw_status image_inspect(slice data, image_facts *facts, tw_error *error)
{
    return read_image(data, facts, NULL, error);
}

tw_status image_decode(slice data, buffer *pixels, tw_error *error)
{
    return read_image(data, NULL, pixels, error);
}
