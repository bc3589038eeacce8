/* A progressive JPEG has several scans. Each gives a *band* of the coefficients of every block: a
 * *first* scan gives their high bits, and each *refining* scan one more bit. libjpeg reads the
 * first DC scans, this file reads the others into libjpeg's arrays, and libjpeg makes the pixels.
 *
 * The codes of a refining scan depend on which coefficients are not zero so far. libjpeg finds that
 * out with a branch for each coefficient. Here, each block has a word with a bit for each. That is
 * also all that is kept of the blocks beside and above the region, and those below it are not read.
 */
#include "feed/media/jpeg_progressive.h"

#include "feed/media/jpeg_bands.h"

#include <stdio.h>

#include <jpeglib.h>

#define DEFINE_TABLES 0xc4
#define START_SCAN 0xda
#define DEFINE_INTERVAL 0xdd

/* More than the codes of one block, so that the end of the bytes is checked once for each. */
#define SLACK_BYTES 512

/* Chroma is interpolated from this many decoded pixels on either side, with rounding. */
#define REACH 3

#define UNSEEN (-1)

typedef struct component {
    const jpeg_component_info *info;
    JBLOCKROW *rows;
    uint64_t *not_zero; /* for each block */
    image_span x;       /* the blocks that are wanted */
    image_span y;
    int known_to[DCTSIZE2]; /* the lowest bit that each coefficient has so far, or UNSEEN */
} component;

typedef struct scan {
    component *components[MAX_COMPS_IN_SCAN];
    int count;
    band band;
} scan;

typedef struct progression {
    j_decompress_ptr info;
    component components[MAX_COMPS_IN_SCAN];
    huffman_table tables[NUM_HUFF_TBLS];
    bool has_table[NUM_HUFF_TBLS];
    unsigned interval_mcus;
    uint8_t *bytes; /* of the current scan */
    buffer *interval_ends;
} progression;

/* ---- Scans ---- */

static inline bool is_within(image_span span, unsigned at)
{
    return (int)at >= span.start && (int)at < span.end;
}

static inline bool read_band(bit_reader *r, const scan *s, unsigned x, unsigned y, bool has_bmi2)
{
    const component *c = s->components[0];
    JBLOCK unwanted;
    bool is_wanted = is_within(c->x, x) && is_within(c->y, y);
    JCOEF *block = is_wanted ? c->rows[y][x] : unwanted;
    uint64_t *not_zero = &c->not_zero[(size_t)y * c->info->width_in_blocks + x];
    return s->band.high_bit == 0 ? read_first(r, &s->band, not_zero, block)
                                 : read_refining(r, &s->band, not_zero, block, is_wanted, has_bmi2);
}

static inline void refine_dc(bit_reader *r, const scan *s, unsigned x, unsigned y)
{
    refill(r);
    for (int i = 0; i < s->count; i++) {
        const component *c = s->components[i];
        unsigned across = s->count > 1 ? (unsigned)c->info->h_samp_factor : 1;
        unsigned down = s->count > 1 ? (unsigned)c->info->v_samp_factor : 1;
        for (unsigned row = y * down; row < (y + 1) * down; row++) {
            for (unsigned column = x * across; column < (x + 1) * across; column++) {
                JCOEF *dc = c->rows[row][column];
                *dc = (JCOEF)(*dc | (int)take(r, 1) << s->band.low_bit);
            }
        }
    }
}

/* Reads the MCUs from `first` to before `end`, from the scan's bytes between two bits. */
static bool read_interval(const progression *p, const scan *given, unsigned across, size_t first,
                          size_t end, uint32_t first_bit, uint32_t end_bit, bool has_bmi2)
{
    const scan s = *given; /* which the blocks cannot alias */
    bit_reader r = {p->bytes + first_bit / 8};
    const uint8_t *last = p->bytes + end_bit / 8 + sizeof r.bits;
    unsigned x = (unsigned)(first % across);
    unsigned y = (unsigned)(first / across);
    for (size_t mcu = first; mcu < end; mcu++) {
        if (s.band.first == 0) {
            refine_dc(&r, &s, x, y);
        } else if (!read_band(&r, &s, x, y, has_bmi2)) {
            return false;
        }
        if (r.next > last) {
            return false;
        }
        x = x + 1 < across ? x + 1 : 0;
        y += x == 0;
    }
    return 8 * (size_t)(r.next - p->bytes) - r.count <= end_bit;
}

/* Notes which bits the scan brings. False unless they are the next ones. */
static bool is_in_turn(const scan *s)
{
    bool is_dc = s->band.first == 0;
    bool fits =
        s->band.first <= s->band.last && s->band.last < DCTSIZE2 && s->band.low_bit < 14 &&
        (is_dc ? s->band.last == 0 && s->band.high_bit > 0 : s->count == 1 && s->band.table) &&
        (s->band.high_bit == 0 || s->band.high_bit == s->band.low_bit + 1);
    int blocks = 0;
    for (int i = 0; fits && i < s->count; i++) {
        component *c = s->components[i];
        blocks += c->info->h_samp_factor * c->info->v_samp_factor;
        fits = c->known_to[0] != UNSEEN;
        for (unsigned k = s->band.first; k <= s->band.last; k++) {
            fits &= c->known_to[k] == (s->band.high_bit == 0 ? UNSEEN : s->band.high_bit);
            c->known_to[k] = s->band.low_bit;
        }
    }
    return fits && (s->count == 1 || blocks <= D_MAX_BLOCKS_IN_MCU);
}

static inline bool read_codes(progression *p, const scan *s, slice *rest, bool has_bmi2)
{
    if (!is_in_turn(s) || !jpeg_scan_copy(rest, p->bytes, p->interval_ends)) {
        return false;
    }
    memset(p->bytes + jpeg_scan_bits(p->interval_ends) / 8, 0, SLACK_BYTES);
    /* In a scan of one component, each block is an MCU. */
    const component *c = s->components[0];
    unsigned across = c->info->width_in_blocks;
    size_t down = MIN((unsigned)c->y.end, c->info->height_in_blocks);
    if (s->count > 1) {
        across = (unsigned)divide_up(p->info->image_width,
                                     DCTSIZE * (unsigned)p->info->max_h_samp_factor);
        down = (size_t)(c->y.end / c->info->v_samp_factor);
    }
    const uint32_t *ends = BUFFER_ITEMS(*p->interval_ends, uint32_t);
    size_t mcus = across * down;
    size_t step = p->interval_mcus ? p->interval_mcus : mcus;
    for (size_t i = 0; i * step < mcus; i++) {
        if (i == BUFFER_COUNT(*p->interval_ends, uint32_t) ||
            !read_interval(p, s, across, i * step, MIN((i + 1) * step, mcus),
                           i > 0 ? ends[i - 1] : 0, ends[i], has_bmi2)) {
            return false;
        }
    }
    return true;
}

#ifdef __x86_64__
__attribute__((target("bmi,bmi2,popcnt"), flatten)) static bool
read_codes_with_bmi2(progression *p, const scan *s, slice *rest)
{
    return read_codes(p, s, rest, true);
}
#endif

__attribute__((flatten)) static bool read_scan(progression *p, const scan *s, slice *rest)
{
#ifdef __x86_64__
    /* Before Zen 3, AMD's `pdep` takes hundreds of cycles. */
    if (__builtin_cpu_supports("bmi2") && __builtin_cpu_supports("bmi") &&
        !__builtin_cpu_is("amdfam17h")) {
        return read_codes_with_bmi2(p, s, rest);
    }
#endif
    return read_codes(p, s, rest, false);
}

/* ---- Markers ---- */

static uint8_t next_byte(cursor *c)
{
    uint8_t byte = 0;
    cursor_copy(c, &byte, 1);
    return byte;
}

static unsigned next_short(cursor *c)
{
    unsigned high = next_byte(c);
    return high << 8 | next_byte(c);
}

static const huffman_table *table_numbered(const progression *p, unsigned number)
{
    return number < NUM_HUFF_TBLS && p->has_table[number] ? &p->tables[number] : NULL;
}

static bool read_tables(progression *p, cursor c)
{
    while (c.rest.size > 0) {
        unsigned kind = next_byte(&c);
        uint8_t counts[HUFFMAN_CODE_BITS];
        cursor_copy(&c, counts, sizeof counts);
        size_t count = 0;
        for (size_t i = 0; i < sizeof counts; i++) {
            count += counts[i];
        }
        const uint8_t *symbols = (const uint8_t *)cursor_bytes(&c, count).data;
        unsigned number = kind & ~0x10U;
        if (c.failed || number >= NUM_HUFF_TBLS) {
            return false;
        }
        if (kind != number) {
            p->has_table[number] = huffman_build(&p->tables[number], counts, symbols);
        }
    }
    return true;
}

static bool read_scan_header(progression *p, cursor c, scan *s)
{
    *s = (scan){.count = next_byte(&c)};
    int found = 0;
    for (int i = 0; i < p->info->num_components && found < s->count && c.rest.size > 0; i++) {
        if (p->components[i].info->component_id == (uint8_t)c.rest.data[0]) {
            s->components[found++] = &p->components[i];
            s->band.table = table_numbered(p, next_short(&c) & 15);
        }
    }
    s->band.first = next_byte(&c);
    s->band.last = next_byte(&c);
    uint8_t bits = next_byte(&c);
    s->band.high_bit = bits >> 4;
    s->band.low_bit = bits & 15;
    return found > 0 && found == s->count && !c.failed && c.rest.size == 0;
}

static bool read_later_scans(progression *p, slice rest)
{
    int scans = p->info->input_scan_number;
    for (cursor c = {rest}; next_byte(&c) == 0xff;) {
        uint8_t marker = next_byte(&c);
        if (marker == JPEG_EOI) {
            return true;
        }
        cursor body = {cursor_bytes(&c, next_short(&c) - 2)};
        scan s;
        bool is_read = marker == JPEG_COM || (marker & 0xf0) == JPEG_APP0;
        if (marker == DEFINE_TABLES) {
            is_read = read_tables(p, body);
        } else if (marker == DEFINE_INTERVAL) {
            is_read = body.rest.size == 2;
            p->interval_mcus = next_short(&body);
        } else if (marker == START_SCAN) {
            is_read = ++scans <= JPEG_SCANS_MAX && read_scan_header(p, body, &s) &&
                      read_scan(p, &s, &c.rest);
        }
        if (!is_read) {
            return false;
        }
    }
    return false;
}

/* ---- With libjpeg ---- */

/* libjpeg frees it with the image. */
static void *allocate(j_decompress_ptr info, size_t size)
{
    return info->mem->alloc_large((j_common_ptr)info, JPOOL_IMAGE, size);
}

/* The blocks of the MCUs that hold some pixels. */
static image_span blocks_of(image_span pixels, int shrink, unsigned whole, int sampling, int most)
{
    int side = DCTSIZE * most;
    int end = MIN(pixels.end + REACH * shrink, (int)whole);
    return (image_span){MAX(pixels.start - REACH * shrink, 0) / side * sampling,
                        (end + side - 1) / side * sampling};
}

static void open_component(progression *p, int number, const image_region *region)
{
    j_decompress_ptr info = p->info;
    component *c = &p->components[number];
    const jpeg_component_info *own = c->info = &info->comp_info[number];
    int down = own->v_samp_factor;
    c->x = blocks_of(region->x, region->shrink, info->image_width, own->h_samp_factor,
                     info->max_h_samp_factor);
    c->y = blocks_of(region->y, region->shrink, info->image_height, down, info->max_v_samp_factor);
    size_t size = sizeof *c->not_zero * own->width_in_blocks * (size_t)c->y.end;
    c->not_zero = memset(allocate(info, size), 0, size);
    c->rows = (JBLOCKROW *)allocate(info, sizeof(JBLOCKROW) * (size_t)c->y.end);
    /* The arrays are wholly in memory, so their rows stay where they are. */
    jvirt_barray_ptr array = jpeg_read_coefficients(info)[number];
    for (int y = 0; y < c->y.end; y += down) {
        JBLOCKARRAY rows = info->mem->access_virt_barray((j_common_ptr)info, array, (JDIMENSION)y,
                                                         (JDIMENSION)down, TRUE);
        for (int i = 0; i < down; i++) {
            c->rows[y + i] = rows[i];
        }
    }
}

/* Leaves libjpeg after the header of the next scan. */
static bool read_first_dc_scans(progression *p)
{
    j_decompress_ptr info = p->info;
    for (int i = 0; i < MAX_COMPS_IN_SCAN * DCTSIZE2; i++) {
        p->components[i / DCTSIZE2].known_to[i % DCTSIZE2] = UNSEEN;
    }
    while (info->Ss == 0 && info->Ah == 0) {
        for (int i = 0; i < info->comps_in_scan; i++) {
            int *known_to = p->components[info->cur_comp_info[i]->component_index].known_to;
            if (*known_to != UNSEEN) {
                return false;
            }
            *known_to = info->Al;
        }
        for (int event; (event = jpeg_consume_input(info)) != JPEG_REACHED_SOS;) {
            if (event == JPEG_REACHED_EOI) {
                return false;
            }
        }
    }
    return true;
}

/* libjpeg would smooth an image whose last bits never come. */
static bool is_complete(const progression *p)
{
    int missing = 0;
    for (int i = 0; i < p->info->num_components * DCTSIZE2; i++) {
        missing |= p->components[i / DCTSIZE2].known_to[i % DCTSIZE2];
    }
    return missing == 0;
}

bool jpeg_read_progressive(struct jpeg_decompress_struct *info, const image_region *region,
                           buffer *interval_ends)
{
    progression p = {info, .interval_ends = interval_ends};
    if (info->num_components > MAX_COMPS_IN_SCAN || !read_first_dc_scans(&p)) {
        return false;
    }
    for (int i = 0; i < info->num_components; i++) {
        open_component(&p, i, region);
    }
    for (int i = 0; i < NUM_HUFF_TBLS; i++) {
        const JHUFF_TBL *table = info->ac_huff_tbl_ptrs[i];
        p.has_table[i] = table && huffman_build(&p.tables[i], table->bits + 1, table->huffval);
    }
    p.interval_mcus = info->restart_interval;
    scan s = {.count = info->comps_in_scan,
              .band = {.table = table_numbered(&p, (unsigned)info->cur_comp_info[0]->ac_tbl_no),
                       .first = (unsigned)info->Ss,
                       .last = (unsigned)info->Se,
                       .high_bit = info->Ah,
                       .low_bit = info->Al}};
    for (int i = 0; i < s.count; i++) {
        s.components[i] = &p.components[info->cur_comp_info[i]->component_index];
    }
    slice rest = {(const char *)info->src->next_input_byte, info->src->bytes_in_buffer};
    p.bytes = allocate(info, rest.size + SLACK_BYTES);
    return read_scan(&p, &s, &rest) && read_later_scans(&p, rest) && is_complete(&p);
}
