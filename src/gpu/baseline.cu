/* Decodes baseline JPEGs on the CUDA cores, to the same pixels as libjpeg.
 *
 * A scan is one run of Huffman codes, and nothing marks where a block of 8 x 8 samples starts. But
 * a decoder that starts at a wrong place soon falls into step with one that started at the right
 * place (Klein and Wiseman, 2003; for GPUs, Weissenberger and Schmidt, 2021).
 *
 *   MCU       the blocks of one patch of the image: one to four of luma, then two of chroma
 *   interval  the MCUs between two restart markers, at which the DC values return to 0
 *   piece     128 bytes of the scan. One thread decodes the blocks that start in it
 *   tile      the pieces of one thread block
 *   state     the bit at which a block starts, and which of its MCU's blocks it is. A piece's
 *             *entry* is the state of its first block, and its *exit* that of the next piece's
 *
 * 1. baseline_synchronise guesses each entry, and finds the exit. Then each piece whose entry is
 *    not the exit before it is decoded again, until none in the tile is left. The first piece's
 *    entry is known, so all are right when all agree. Later launches carry exits across tiles.
 * 2. baseline_transform adds up the pieces before each, which gives its first block's number and DC
 *    values. It decodes the piece once more, and turns the blocks that are wanted into samples.
 * 3. baseline_colour interpolates the chroma and converts to RGB.
 *
 * Step 2 refuses an image if the states disagree or the scan breaks a rule, and the CPU takes it.
 */
#include "baseline.h"

#define PIECE_BITS (8 * BASELINE_PIECE_BYTES)
#define TILE_BITS (8 * BASELINE_TILE_BYTES)
#define PHASE_BITS 3
#define COEFFICIENT_END 2048

/* A tile's last block ends within 64 codes of 32 bits past it, and reading takes three words. */
#define TILE_WORDS (BASELINE_TILE_BYTES / 4 + 64 + 3)

/* A gap after each piece puts the threads of a warp on different banks. */
#define SPREAD(word) ((word) + (word) / 32)

struct tile_memory {
    baseline_tables tables;
    unsigned words[SPREAD(TILE_WORDS) + 1];
};

static __device__ void load_tile(const baseline_job &job, tile_memory &memory)
{
    for (unsigned i = threadIdx.x; i < sizeof job.tables / 4; i += BASELINE_TILE_PIECES) {
        ((unsigned *)&memory.tables)[i] = __ldg((const unsigned *)&job.tables + i);
    }
    const unsigned *scan = (const unsigned *)job.scan;
    unsigned words = (job.scan_bits + 31) / 32;
#pragma unroll 8
    for (unsigned i = threadIdx.x; i < TILE_WORDS; i += BASELINE_TILE_PIECES) {
        unsigned word = blockIdx.x * (TILE_BITS / 32) + i;
        memory.words[SPREAD(i)] = word < words ? __byte_perm(__ldg(scan + word), 0, 0x0123) : 0;
    }
    __syncthreads();
}

static __device__ void add_sums(baseline_sums &sums, const baseline_sums &next)
{
    sums.blocks += next.blocks;
    sums.restarts |= next.restarts;
    for (int c = 0; c < 3; c++) {
        sums.dc[c] = next.dc[c] + (next.restarts ? 0 : sums.dc[c]);
    }
}

/* The scan's next bits. It loads a word ahead, so that a code waits only for its table. */
struct bit_window {
    const tile_memory &memory;
    unsigned bit;
    unsigned high;
    unsigned low;
    unsigned ahead;

    __device__ bit_window(const tile_memory &tile, unsigned first_bit)
        : memory(tile), bit(first_bit), high(load(0)), low(load(1)), ahead(load(2))
    {
    }

    __device__ unsigned load(unsigned distance) const
    {
        unsigned word = bit / 32 - blockIdx.x * (TILE_BITS / 32) + distance;
        return memory.words[SPREAD(word)];
    }

    /* Takes a code and the number after it, and gives the table's entry. */
    __device__ unsigned take(const huffman_table &table, int &number)
    {
        unsigned bits = __funnelshift_l(low, high, bit);
        unsigned entry = huffman_look_up(&table, bits >> 16);
        unsigned length = entry & 0xff;
        unsigned size = entry >> 8 & 15;
        number = huffman_number(bits << length >> 16 >> (16 - size), size);
        bool leaves_word = bit % 32 + length + size >= 32;
        bit += length + size;
        if (leaves_word) {
            high = low;
            low = ahead;
            ahead = load(2);
        }
        return entry;
    }
};

/* Reads one piece, a block at a time. */
struct scan_reader {
    const tile_memory &memory;
    const unsigned *interval_ends;
    unsigned last_interval;
    int luma_blocks;
    int mcu_blocks;

    unsigned bit;
    int phase;
    unsigned interval;
    unsigned interval_end;
    baseline_sums sums;
    bool is_wrong; /* the latest block */

    __device__ scan_reader(const baseline_job &job, const tile_memory &tile, unsigned state)
        : memory(tile), interval_ends((const unsigned *)job.interval_ends),
          last_interval(job.intervals - 1), luma_blocks(job.x.sampling * job.y.sampling),
          mcu_blocks(luma_blocks + job.components - 1), bit(state >> PHASE_BITS),
          phase(state & ((1 << PHASE_BITS) - 1)), interval(0), sums()
    {
        for (unsigned last = last_interval; interval < last;) {
            unsigned middle = (interval + last) / 2;
            if (interval_ends[middle] < bit) {
                interval = middle + 1;
            } else {
                last = middle;
            }
        }
        interval_end = interval_ends[interval];
    }

    __device__ unsigned state() const
    {
        return bit << PHASE_BITS | phase;
    }

    __device__ int component() const
    {
        return max(phase - luma_blocks + 1, 0);
    }

    /* Calls `keep` with each coefficient's place in the scan's order, and its value. False if the
     * interval ends first: what was left of it is padding. */
    template <typename keeper> __device__ __forceinline__ bool read_block(keeper keep)
    {
        int own = component();
        const huffman_table *codes = memory.tables.codes[own];
        bit_window window(memory, bit);
        int dc = 0;
        unsigned dc_entry = window.take(codes[0], dc);
        unsigned entry = 0;
        int place = 1;
        for (int value; place < 64; place++) {
            entry = window.take(codes[1], value);
            bool ends_block = (entry & 0xf00) == 0 && entry < 0xf000;
            if (ends_block) {
                break;
            }
            place += entry >> 12;
            keep(place % 64, value);
        }
        if (window.bit > interval_end) {
            restart();
            return false;
        }
        for (int c = 0; c < 3; c++) {
            sums.dc[c] += c == own ? dc : 0;
        }
        keep(0, own == 0 ? sums.dc[0] : own == 1 ? sums.dc[1] : sums.dc[2]);
        is_wrong = dc_entry == HUFFMAN_NO_CODE || entry == HUFFMAN_NO_CODE || place > 64;
        bit = window.bit;
        phase = phase + 1 == mcu_blocks ? 0 : phase + 1;
        sums.blocks++;
        return true;
    }

    __device__ void restart()
    {
        bit = interval_end;
        phase = 0;
        sums = {sums.blocks, {0, 0, 0}, 1};
        interval_end = interval_ends[min(++interval, last_interval)];
    }
};

static __device__ unsigned piece_start()
{
    return blockIdx.x * TILE_BITS + threadIdx.x * PIECE_BITS;
}

static __device__ unsigned piece_end(const baseline_job &job)
{
    return min(piece_start() + PIECE_BITS, job.scan_bits);
}

static __device__ baseline_piece walk_piece(const baseline_job &job, const tile_memory &memory,
                                            unsigned entry)
{
    scan_reader reader(job, memory, entry);
    for (unsigned end = piece_end(job); reader.bit < end;) {
        reader.read_block([](int, int) {});
    }
    return {entry, reader.state(), reader.sums};
}

extern "C" __global__ void __launch_bounds__(BASELINE_TILE_PIECES)
    baseline_synchronise(const baseline_job *jobs, int launch)
{
    __shared__ tile_memory memory;
    __shared__ baseline_piece pieces[BASELINE_TILE_PIECES];
    const baseline_job &job = jobs[blockIdx.y];
    if (blockIdx.x * TILE_BITS >= job.scan_bits) {
        return;
    }
    baseline_tile *tile = (baseline_tile *)job.tiles + blockIdx.x;
    baseline_piece &piece = pieces[threadIdx.x];
    unsigned entry = piece_start() << PHASE_BITS;
    bool is_stale = true;
    if (launch > 0) {
        piece = tile->pieces[threadIdx.x];
        bool follows_tile = threadIdx.x == 0 && blockIdx.x > 0;
        entry = follows_tile ? tile[-1].exits[(launch - 1) % 2] : piece.entry;
        is_stale = entry != piece.entry;
    }
    if (!__syncthreads_or(is_stale)) {
        if (threadIdx.x == 0) {
            tile->exits[launch % 2] = pieces[BASELINE_TILE_PIECES - 1].exit;
        }
        return;
    }
    load_tile(job, memory);
    do {
        if (is_stale) {
            piece = walk_piece(job, memory, entry);
        }
        __syncthreads();
        if (threadIdx.x > 0 && piece_start() < job.scan_bits) {
            entry = pieces[threadIdx.x - 1].exit;
        }
        is_stale = entry != piece.entry;
    } while (__syncthreads_or(is_stale));

    tile->pieces[threadIdx.x] = piece;
    if (threadIdx.x == 0) {
        baseline_sums sums = {};
        for (int i = 0; i < BASELINE_TILE_PIECES; i++) {
            add_sums(sums, pieces[i].sums);
        }
        tile->sums = sums;
        tile->exits[launch % 2] = pieces[BASELINE_TILE_PIECES - 1].exit;
    }
}

/* ---- From coefficients to samples ---- */

/* The inverse DCT of Loeffler, Ligtenberg and Moschytz, of eight values that lie `step` apart. Its
 * factors have 13 bits after the point, as libjpeg's do, so that both round alike. */
template <int step, int dropped_bits> static __device__ __forceinline__ void invert(int *v)
{
    int turned = (v[2 * step] + v[6 * step]) * 4433;
    int outer = turned + v[2 * step] * 6270;
    int inner = turned - v[6 * step] * 15137;
    int sum = (v[0] + v[4 * step]) * 8192 + (1 << (dropped_bits - 1));
    int difference = (v[0] - v[4 * step]) * 8192 + (1 << (dropped_bits - 1));
    const int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

    int a = v[step], b = v[3 * step], c = v[5 * step], d = v[7 * step];
    int all = (a + b + c + d) * 9633;
    int ac = all - (a + c) * 3196;
    int bd = all - (b + d) * 16069;
    int ad = (a + d) * 7373;
    int bc = (b + c) * 20995;
    const int odd[4] = {a * 12299 + ac - ad, b * 25172 + bd - bc, c * 16819 + ac - bc,
                        d * 2446 + bd - ad};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        v[i * step] = (even[i] + odd[i]) >> dropped_bits;
        v[(7 - i) * step] = (even[i] - odd[i]) >> dropped_bits;
    }
}

static __device__ unsigned to_level(int value)
{
    return min(max(value, 0), 255);
}

/* One thread's coefficients lie a row apart, beside those of the others. It leaves them zero.
 * False if one is larger than any picture has, as libjpeg's sums may then overflow. */
static __device__ bool write_block(short *coefficients, const unsigned short *quantisers,
                                   unsigned char *to, unsigned pitch)
{
    int v[64];
    unsigned sizes = 0;
#pragma unroll
    for (int i = 0; i < 64; i++) {
        v[i] = coefficients[i * BASELINE_TILE_PIECES] * quantisers[i];
        coefficients[i * BASELINE_TILE_PIECES] = 0;
        sizes |= v[i] + COEFFICIENT_END;
    }
#pragma unroll
    for (int x = 0; x < 8; x++) {
        invert<8, 11>(v + x);
    }
#pragma unroll
    for (int y = 0; y < 8; y++) {
        invert<1, 18>(v + 8 * y);
        unsigned long long row = 0;
#pragma unroll
        for (int x = 0; x < 8; x++) {
            row |= (unsigned long long)to_level(v[8 * y + x] + 128) << 8 * x;
        }
        *(unsigned long long *)(to + y * pitch) = row;
    }
    return sizes < 2 * COEFFICIENT_END;
}

struct sample_plane {
    unsigned char *samples;
    unsigned pitch;
};

static __device__ sample_plane plane_of(const baseline_job &job, int component)
{
    unsigned long long chroma_bytes = 64ULL * job.x.mcu_count * job.y.mcu_count;
    int before = component == 0 ? 0 : job.x.sampling * job.y.sampling + component - 1;
    return {(unsigned char *)job.planes + before * chroma_bytes,
            8U * job.x.mcu_count * (component == 0 ? job.x.sampling : 1)};
}

/* Where the reader's next block goes. No samples if it is not wanted. */
static __device__ sample_plane find_block(const baseline_job &job, const scan_reader &reader)
{
    unsigned mcu = reader.sums.blocks / reader.mcu_blocks;
    int x = (int)(mcu % job.x.mcus) - job.x.first_mcu;
    int y = (int)(mcu / job.x.mcus) - job.y.first_mcu;
    if (x < 0 || x >= job.x.mcu_count || y < 0) {
        return {};
    }
    if (reader.component() == 0) {
        x = x * job.x.sampling + (reader.phase & (job.x.sampling - 1));
        y = y * job.y.sampling + (reader.phase >> 1);
    }
    sample_plane plane = plane_of(job, reader.component());
    plane.samples += 8ULL * y * plane.pitch + 8 * x;
    return plane;
}

/* False if the piece breaks a rule. */
static __device__ bool transform_piece(const baseline_job &job, scan_reader &reader,
                                       const unsigned char *zigzag, short *coefficients)
{
    unsigned wanted_blocks = (job.y.first_mcu + job.y.mcu_count) * job.x.mcus * reader.mcu_blocks;
    unsigned end = piece_end(job);
    while (reader.bit < end && reader.sums.blocks < wanted_blocks) {
        sample_plane block = find_block(job, reader);
        const unsigned short *quantisers = reader.memory.tables.quantisers[reader.component()];
        bool is_whole = reader.read_block([&](int place, int value) {
            if (block.samples) {
                coefficients[zigzag[place] * BASELINE_TILE_PIECES] = (short)value;
            }
        });
        if (is_whole && reader.is_wrong) {
            return false;
        }
        if (!is_whole) {
            if (reader.sums.blocks != reader.interval * job.interval_mcus * reader.mcu_blocks) {
                return false;
            }
            for (int i = 0; i < 64; i++) {
                coefficients[i * BASELINE_TILE_PIECES] = 0;
            }
        } else if (block.samples &&
                   !write_block(coefficients, quantisers, block.samples, block.pitch)) {
            return false;
        }
    }
    return end < job.scan_bits || reader.sums.blocks >= wanted_blocks;
}

static __device__ const unsigned char zigzag_places[64] = HUFFMAN_ZIGZAG;

extern "C" __global__ void __launch_bounds__(BASELINE_TILE_PIECES)
    baseline_transform(const baseline_job *jobs)
{
    __shared__ tile_memory memory;
    __shared__ short coefficients[64][BASELINE_TILE_PIECES];
    __shared__ unsigned char zigzag[64];
    const baseline_job &job = jobs[blockIdx.y];
    if (blockIdx.x * TILE_BITS >= job.scan_bits) {
        return;
    }
    for (int i = 0; i < 64; i++) {
        coefficients[i][threadIdx.x] = 0;
    }
    if (threadIdx.x < 64) {
        zigzag[threadIdx.x] = zigzag_places[threadIdx.x];
    }
    load_tile(job, memory);
    if (piece_start() >= job.scan_bits) {
        return;
    }
    const baseline_tile *tiles = (const baseline_tile *)job.tiles;
    const baseline_tile *tile = tiles + blockIdx.x;
    unsigned entry = tile->pieces[threadIdx.x].entry;
    scan_reader reader(job, memory, entry);
#pragma unroll 8
    for (unsigned i = 0; i < blockIdx.x; i++) {
        add_sums(reader.sums, tiles[i].sums);
    }
#pragma unroll 8
    for (unsigned i = 0; i < threadIdx.x; i++) {
        add_sums(reader.sums, tile->pieces[i].sums);
    }
    bool agrees = threadIdx.x > 0 || blockIdx.x == 0 ||
                  entry == tile[-1].pieces[BASELINE_TILE_PIECES - 1].exit;
    if (!agrees || !transform_piece(job, reader, zigzag, &coefficients[0][threadIdx.x])) {
        *(int *)job.refused = 1;
    }
}

/* ---- From samples to RGB ---- */

/* The two chroma samples between which a pixel lies. The near one weighs three times as much. */
struct chroma_pair {
    int near;
    int far;

    __device__ chroma_pair(const baseline_axis &axis, int pixel, bool interpolates)
    {
        int halves = axis.sampling - 1;
        int own = pixel >> halves;
        int other = own + (interpolates ? halves * (2 * (pixel & 1) - 1) : 0);
        near = own - 8 * axis.first_mcu;
        far = min(max(other, 0), (axis.pixels - 1) >> halves) - 8 * axis.first_mcu;
    }
};

static __device__ int chroma_at(const sample_plane &plane, chroma_pair x, chroma_pair y, int bias)
{
    const unsigned char *near = plane.samples + (unsigned long long)y.near * plane.pitch;
    const unsigned char *far = plane.samples + (unsigned long long)y.far * plane.pitch;
    int sum = 3 * (3 * __ldg(near + x.near) + __ldg(far + x.near)) + 3 * __ldg(near + x.far) +
              __ldg(far + x.far);
    return ((sum + bias) >> 4) - 128;
}

/* Red is in the lowest byte. */
static __device__ unsigned colour_at(const baseline_job &job, int x, int y)
{
    sample_plane plane = plane_of(job, 0);
    unsigned long long row = y - 8 * job.y.sampling * job.y.first_mcu;
    int luma = __ldg(plane.samples + row * plane.pitch + x - 8 * job.x.sampling * job.x.first_mcu);
    if (job.components == 1) {
        return luma * 0x010101;
    }
    /* libjpeg repeats the chroma of very narrow images, and rounds up and down in turn. */
    bool interpolates = job.x.pixels > 4;
    int bias = job.y.sampling == 2 ? 8 - (x & 1) : 4 + 4 * (x & 1);
    chroma_pair across(job.x, x, interpolates);
    chroma_pair down(job.y, y, interpolates);
    int blue = chroma_at(plane_of(job, 1), across, down, bias);
    int red = chroma_at(plane_of(job, 2), across, down, bias);
    return to_level(luma + ((91881 * red + 32768) >> 16)) |
           to_level(luma + ((32768 - 22554 * blue - 46802 * red) >> 16)) << 8 |
           to_level(luma + ((116130 * blue + 32768) >> 16)) << 16;
}

/* A thread makes four pixels, which are three words. */
extern "C" __global__ void __launch_bounds__(BASELINE_COLOUR_THREADS)
    baseline_colour(const baseline_job *__restrict__ jobs)
{
    const baseline_job &job = jobs[blockIdx.y];
    int groups = (job.x.pixel_count + 3) / 4;
    for (int group = blockIdx.x * BASELINE_COLOUR_THREADS + threadIdx.x;
         group < groups * job.y.pixel_count; group += gridDim.x * BASELINE_COLOUR_THREADS) {
        int x = group % groups * 4;
        int y = group / groups;
        unsigned rgb[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            rgb[i] = colour_at(job, job.x.first_pixel + min(x + i, job.x.pixel_count - 1),
                               job.y.first_pixel + y);
        }
        unsigned *to = (unsigned *)(job.target + (unsigned long long)y * job.pitch + 3 * x);
        to[0] = rgb[0] | rgb[1] << 24;
        to[1] = rgb[1] >> 8 | rgb[2] << 16;
        to[2] = rgb[2] >> 16 | rgb[3] << 8;
    }
}
