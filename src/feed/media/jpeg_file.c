/* JPEG, by libjpeg-turbo. It shrinks an image for nothing, by leaving out high frequencies, and it
 * transforms only the blocks of the part that is needed. */
#include "feed/media/jpeg_file.h"

#include "feed/media/image_kind.h"
#include "feed/media/jpeg_progressive.h"
#include "feed/media/jpeg_scan.h"
#include "feed/media/orientation.h"
#include "gpu/jpeg.h"

#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

/* Chroma is interpolated from this many pixels on either side. */
#define CHROMA_REACH 2

#define EXIF_MARKER (JPEG_APP0 + 1)
#define ENCODED_QUALITY 95

typedef struct jpeg_reader {
    struct jpeg_decompress_struct info; /* first, as libjpeg hands this back */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    tw_status status;
    tw_error *error;
    void (*after_header)(struct jpeg_reader *r);

    /* To inspect. */
    image_facts *facts;
    bool reads_exif;

    /* To decode. */
    image_region *region;
    buffer *pixels;
    bool may_hurry; /* through a progressive JPEG, with jpeg_read_progressive */
    buffer *interval_ends;

    /* For the CUDA cores. */
    baseline_job *job;
    uint8_t *scan;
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
    if (r->info.input_scan_number > JPEG_SCANS_MAX) {
        r->status = fail(r->error, TW_CORRUPT, "the JPEG has over %d scans", JPEG_SCANS_MAX);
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
static void describe_jpeg(jpeg_reader *r)
{
    const struct jpeg_decompress_struct *info = &r->info;
    image_facts *facts = r->facts;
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
        /* All coefficients are kept until the last scan, with a bit for each and a scan's copy. */
        facts->working_bytes = info->src->bytes_in_buffer + 1;
        for (int i = 0; i < info->num_components; i++) {
            facts->working_bytes +=
                (sizeof(JBLOCK) + sizeof(uint64_t)) * c[i].width_in_blocks * c[i].height_in_blocks;
        }
    }
    const uint8_t *scan = info->src->next_input_byte;
    bool has_one_scan = facts->working_bytes == 0;
    facts->ends_early = has_one_scan && !scan_is_whole(scan, scan + info->src->bytes_in_buffer);
    facts->suits_gpu = usual && has_one_scan && !facts->ends_early && !info->arith_code &&
                       info->dc_huff_tbl_ptrs[0] &&
                       MAX(facts->width, facts->height) <= JPEG_SIDE_MAX;
    uint64_t mcus = divide_up(facts->width, (unsigned)DCTSIZE << facts->halves_x) *
                    divide_up(facts->height, (unsigned)DCTSIZE << facts->halves_y);
    facts->intervals =
        info->restart_interval ? (uint32_t)divide_up(mcus, info->restart_interval) : 1;
    for (jpeg_saved_marker_ptr m = info->marker_list; m && !facts->orientation; m = m->next) {
        facts->orientation = orientation_read((slice){(const char *)m->data, m->data_length});
    }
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

static bool start_output(jpeg_reader *r)
{
    struct jpeg_decompress_struct *info = &r->info;
    info->out_color_space = info->num_components == 4 ? JCS_CMYK : JCS_RGB;
    info->scale_denom = (unsigned)r->region->shrink;
    r->may_hurry &= info->progressive_mode && !info->arith_code;
    info->buffered_image = r->may_hurry;
    info->do_block_smoothing = !r->may_hurry;
    jpeg_start_decompress(info);
    return !r->may_hurry ||
           (jpeg_read_progressive(info, r->region, r->interval_ends) && jpeg_start_output(info, 1));
}

static void read_rows(jpeg_reader *r)
{
    struct jpeg_decompress_struct *info = &r->info;
    image_region *region = r->region;
    bool inks = info->num_components == 4;
    int shrink = region->shrink;
    if (!start_output(r)) {
        r->status = TW_UNSUPPORTED;
        return;
    }
    JDIMENSION left = (JDIMENSION)MAX(region->x.start / shrink - CHROMA_REACH, 0);
    JDIMENSION right = (JDIMENSION)(region->x.end / shrink + 1 + CHROMA_REACH);
    JDIMENSION width = MIN(right, info->output_width) - left;
    JDIMENSION top = (JDIMENSION)(region->y.start / shrink);
    JDIMENSION bottom = (JDIMENSION)((region->y.end + shrink - 1) / shrink);
    jpeg_crop_scanline(info, &left, &width);
    if (top > 0) {
        jpeg_skip_scanlines(info, top);
    }
    size_t pitch = 3 * (size_t)width;
    uint8_t *row = image_allocate(r->pixels, pitch * (bottom - top) + width);
    if (!row) {
        r->status = fail_memory(r->error);
        return;
    }
    for (; info->output_scanline < bottom; row += pitch) {
        jpeg_read_scanlines(info, &row, 1);
        if (inks) {
            mix_inks(row, width);
        }
    }
    r->pixels->size -= width;
    region->x = (image_span){(int)left * shrink, (int)(left + width) * shrink};
    region->y = (image_span){(int)top * shrink, (int)bottom * shrink};
}

static bool build_table(huffman_table *table, JHUFF_TBL *const *all, int number, uint8_t symbol_max)
{
    const JHUFF_TBL *given = number < NUM_HUFF_TBLS ? all[number] : NULL;
    for (size_t i = 0; given && i < sizeof given->huffval; i++) {
        given = given->huffval[i] <= symbol_max ? given : NULL;
    }
    return given && huffman_build(table, given->bits + 1, given->huffval);
}

static bool read_tables(const struct jpeg_decompress_struct *info, baseline_tables *tables)
{
    for (int i = 0; i < info->num_components; i++) {
        const jpeg_component_info *c = &info->comp_info[i];
        const JQUANT_TBL *quantisers =
            c->quant_tbl_no < NUM_QUANT_TBLS ? info->quant_tbl_ptrs[c->quant_tbl_no] : NULL;
        if (info->cur_comp_info[i] != c || !quantisers ||
            !build_table(&tables->codes[i][0], info->dc_huff_tbl_ptrs, c->dc_tbl_no, 15) ||
            !build_table(&tables->codes[i][1], info->ac_huff_tbl_ptrs, c->ac_tbl_no, UINT8_MAX)) {
            return false;
        }
        memcpy(tables->quantisers[i], quantisers->quantval, sizeof tables->quantisers[i]);
    }
    return true;
}

static void read_for_cuda(jpeg_reader *r)
{
    const struct jpeg_decompress_struct *info = &r->info;
    slice rest = {(const char *)info->src->next_input_byte, info->src->bytes_in_buffer};
    if (info->data_precision != 8 || !read_tables(info, &r->job->tables) ||
        !jpeg_scan_copy(&rest, r->scan, r->interval_ends) ||
        jpeg_scan_bits(r->interval_ends) == 0) {
        r->status = TW_UNSUPPORTED;
        return;
    }
    r->job->components = info->num_components;
    r->job->scan_bits = jpeg_scan_bits(r->interval_ends);
    r->job->intervals = (unsigned)BUFFER_COUNT(*r->interval_ends, uint32_t);
    r->job->interval_mcus = info->restart_interval;
}

/* What changes after setjmp lies in the caller's frame. */
static void run_reader(jpeg_reader *r, slice data)
{
    if (setjmp(r->escape) != 0) {
        return;
    }
    jpeg_create_decompress(&r->info);
    r->info.progress = &r->progress;
    jpeg_mem_src(&r->info, (const uint8_t *)data.data, data.size);
    if (r->reads_exif) {
        jpeg_save_markers(&r->info, EXIF_MARKER, UINT16_MAX);
    }
    jpeg_read_header(&r->info, TRUE);
    r->after_header(r);
}

static tw_status read_jpeg(jpeg_reader *r, slice data)
{
    r->progress.progress_monitor = count_scans;
    r->info.err = jpeg_std_error(&r->errors);
    r->errors.error_exit = give_up;
    r->errors.emit_message = judge_warning;
    run_reader(r, data);
    jpeg_destroy_decompress(&r->info);
    return r->status;
}

static bool recognises(slice data)
{
    return slice_starts_with(data, slice_of("\xff\xd8"));
}

static tw_status inspect(slice data, bool reads_exif, image_facts *facts, tw_error *error)
{
    jpeg_reader r = {
        .error = error, .after_header = describe_jpeg, .facts = facts, .reads_exif = reads_exif};
    return read_jpeg(&r, data);
}

static tw_status decode(slice data, const image_facts *facts, image_region *region, buffer *pixels,
                        tw_error *error)
{
    /* A truncated file must fail in every epoch, wherever its crop is. */
    if (facts->ends_early) {
        region->y = orientation_to_stored(facts, image_whole(facts->width, facts->height)).y;
    }
    const jpeg_reader plain = {
        .error = error, .after_header = read_rows, .region = region, .pixels = pixels};
    jpeg_reader r = plain;
    buffer interval_ends = {0};
    r.may_hurry = true;
    r.interval_ends = &interval_ends;
    tw_status status = read_jpeg(&r, data);
    buffer_free(&interval_ends);
    if (status == TW_UNSUPPORTED) {
        r = plain;
        status = read_jpeg(&r, data);
    }
    return status;
}

bool jpeg_read_baseline(slice data, baseline_job *job, uint8_t *scan, buffer *interval_ends)
{
    jpeg_reader r = {
        .after_header = read_for_cuda, .interval_ends = interval_ends, .job = job, .scan = scan};
    return read_jpeg(&r, data) == TW_OK;
}

static bool is_too_costly(slice data)
{
    const char *end = data.data + data.size;
    unsigned scans = 0;
    for (const char *at = data.data; (at = memmem(at, (size_t)(end - at), "\xff\xda", 2)); at++) {
        scans++;
    }
    return scans > JPEG_SCANS_MAX;
}

const image_kind jpeg_kind = {recognises, inspect, decode, .is_too_costly = is_too_costly};

/* ---- Writing ---- */

typedef struct jpeg_writer {
    struct jpeg_compress_struct info; /* first, as libjpeg hands this back */
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    jmp_buf escape;
    buffer *file;
    uint8_t piece[4096];
} jpeg_writer;

static void stop_writing(j_common_ptr info)
{
    longjmp(((jpeg_writer *)info)->escape, 1);
}

static void start_piece(j_compress_ptr info)
{
    jpeg_writer *w = (jpeg_writer *)info;
    w->destination.next_output_byte = w->piece;
    w->destination.free_in_buffer = sizeof w->piece;
}

static boolean add_piece(j_compress_ptr info)
{
    jpeg_writer *w = (jpeg_writer *)info;
    buffer_append(w->file, w->piece, sizeof w->piece);
    start_piece(info);
    return TRUE;
}

static void add_last_piece(j_compress_ptr info)
{
    jpeg_writer *w = (jpeg_writer *)info;
    buffer_append(w->file, w->piece, sizeof w->piece - w->destination.free_in_buffer);
}

static bool run_writer(jpeg_writer *w, const uint8_t *pixels, uint32_t width, uint32_t height,
                       uint32_t orientation)
{
    struct jpeg_compress_struct *info = &w->info;
    if (setjmp(w->escape) != 0) {
        return false;
    }
    jpeg_create_compress(info);
    info->dest = &w->destination;
    info->image_width = width;
    info->image_height = height;
    info->input_components = 3;
    info->in_color_space = JCS_RGB;
    jpeg_set_defaults(info);
    jpeg_set_quality(info, ENCODED_QUALITY, TRUE);
    info->comp_info->h_samp_factor = info->comp_info->v_samp_factor = 1;
    jpeg_start_compress(info, TRUE);
    if (orientation) {
        /* A big-endian directory with one entry, which is one short number. */
        uint8_t exif[32] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01";
        exif[25] = (uint8_t)orientation;
        jpeg_write_marker(info, EXIF_MARKER, exif, sizeof exif);
    }
    while (info->next_scanline < height) {
        JSAMPROW row = (JSAMPROW)pixels + 3 * (size_t)width * info->next_scanline;
        jpeg_write_scanlines(info, &row, 1);
    }
    jpeg_finish_compress(info);
    return true;
}

tw_status jpeg_encode(const void *pixels, uint32_t width, uint32_t height, uint32_t orientation,
                      buffer *file, tw_error *error)
{
    if (MAX(width, height) > JPEG_MAX_DIMENSION) {
        return fail(error, TW_CORRUPT, "%u x %u pixels are too many for a JPEG", width, height);
    }
    jpeg_writer w = {.destination = {NULL, 0, start_piece, add_piece, add_last_piece},
                     .file = file};
    w.info.err = jpeg_std_error(&w.errors);
    w.errors.error_exit = stop_writing;
    bool done = run_writer(&w, pixels, width, height, orientation);
    jpeg_destroy_compress(&w.info);
    return done && !file->failed ? TW_OK : fail_memory(error);
}
