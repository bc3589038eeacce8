/* Copies a list of pieces, and computes their CRC32Cs on the way.
 *
 * Sources may be pinned host memory, where each byte costs PCIe time. So a warp reads each byte
 * once, in aligned rows of 32 vectors of 16 bytes, with four rows in flight. Each lane sums its own
 * column as if the other lanes' bytes were zeros; the columns' registers then XOR to the piece's.
 */
#include "piece.h"

#define ALL_LANES 0xffffffffU
#define POLYNOMIAL 0x82f63b78U
#define POLYNOMIAL_ONE 0x80000000U
#define ROWS_IN_FLIGHT 4
#define PIECE_WORDS (sizeof(piece) / sizeof(unsigned))

static __device__ unsigned multiply(unsigned a, unsigned b)
{
    unsigned product = 0;
#pragma unroll
    for (int bit = 31; bit >= 0; bit--) {
        product ^= (a >> bit & 1) ? b : 0;
        b = (b >> 1) ^ ((b & 1) ? POLYNOMIAL : 0);
    }
    return product;
}

static __device__ unsigned advance(const unsigned (*table)[256], unsigned state)
{
    return table[0][state & 255] ^ table[1][state >> 8 & 255] ^ table[2][state >> 16 & 255] ^
           table[3][state >> 24];
}

/* Copies fewer than 16 bytes, and feeds them to a register that every lane holds. */
static __device__ unsigned gather_bytes(const gather_tables *tables, const piece &p, unsigned at,
                                        unsigned count, unsigned lane, unsigned state)
{
    unsigned byte = 0;
    if (lane < count) {
        byte = ((const unsigned char *)p.source)[at + lane];
        if (p.target) {
            ((unsigned char *)p.target)[at + lane] = (unsigned char)byte;
        }
    }
    for (unsigned i = 0; i < count; i++) {
        state = (state >> 8) ^ tables->by_word[3][(state ^ __shfl_sync(ALL_LANES, byte, i)) & 255];
    }
    return state;
}

/* Samples lie back to back in a batch, so a target has whatever alignment their sizes leave. */
static __device__ void store_vector(unsigned long long target, uint4 v)
{
    if (target % 16 == 0) {
        *(uint4 *)target = v;
        return;
    }
    unsigned lead = (unsigned)-target % 4;
    unsigned *words = (unsigned *)(target + lead);
    words[0] = __funnelshift_r(v.x, v.y, 8 * lead);
    words[1] = __funnelshift_r(v.y, v.z, 8 * lead);
    words[2] = __funnelshift_r(v.z, v.w, 8 * lead);
    if (lead == 0) {
        words[3] = v.w;
        return;
    }
    unsigned char *bytes = (unsigned char *)target;
#pragma unroll
    for (unsigned i = 0; i < 4; i++) {
        bytes[i < lead ? i : 12 + i] = (unsigned char)((i < lead ? v.x : v.w) >> 8 * i);
    }
}

/* Copies `count` aligned vectors, and feeds them to a register that every lane holds. */
static __device__ unsigned gather_vectors(const gather_tables *tables, const piece &p, unsigned at,
                                          unsigned count, unsigned lane, unsigned state)
{
    const uint4 *source = (const uint4 *)(p.source + at);
    bool sums = p.flags & PIECE_SUM;
    state = lane == 0 ? state : 0;
    for (unsigned first = lane; first < count; first += ROWS_IN_FLIGHT * GATHER_WARP) {
        uint4 v[ROWS_IN_FLIGHT];
#pragma unroll
        for (unsigned row = 0; row < ROWS_IN_FLIGHT; row++) {
            unsigned i = first + row * GATHER_WARP;
            v[row] = i < count ? __ldcs(source + i) : uint4{};
        }
#pragma unroll
        for (unsigned row = 0; row < ROWS_IN_FLIGHT; row++) {
            unsigned i = first + row * GATHER_WARP;
            if (i < count && p.target) {
                store_vector(p.target + at + 16ULL * i, v[row]);
            }
            if (i < count && sums) {
                state = advance(tables->by_word, state ^ v[row].x);
                state = advance(tables->by_word, state ^ v[row].y);
                state = advance(tables->by_word, state ^ v[row].z);
                bool last = i + GATHER_WARP >= count;
                state = advance(last ? tables->by_word : tables->by_row, state ^ v[row].w);
            }
        }
    }
    if (!sums) {
        return 0;
    }
    state = multiply(state, tables->vectors[(count - 1 - lane) % GATHER_WARP]);
    return __reduce_xor_sync(ALL_LANES, state);
}

static __device__ unsigned shift(const gather_tables *tables, unsigned state, unsigned bytes,
                                 unsigned lane)
{
    unsigned factor = (bytes >> lane & 1) ? tables->doublings[lane] : POLYNOMIAL_ONE;
    for (unsigned distance = 1; distance < GATHER_WARP; distance *= 2) {
        factor = multiply(factor, __shfl_xor_sync(ALL_LANES, factor, distance));
    }
    return multiply(state, factor);
}

static __device__ unsigned gather_piece(const gather_tables *tables, const piece &p, unsigned lane)
{
    unsigned head = min(p.size, (unsigned)-p.source % 16);
    unsigned vectors = (p.size - head) / 16;
    unsigned tail_at = head + 16 * vectors;
    unsigned state = (p.flags & PIECE_FIRST) ? 0xffffffffU : 0;
    state = gather_bytes(tables, p, 0, head, lane, state);
    if (vectors > 0) {
        state = gather_vectors(tables, p, head, vectors, lane, state);
    }
    state = gather_bytes(tables, p, tail_at, p.size - tail_at, lane, state);
    return (p.flags & PIECE_SUM) && p.after ? shift(tables, state, p.after, lane) : state;
}

/* The list is in host memory too. A warp fetches a group of pieces in one request. */
static __device__ unsigned fetch_word(const piece *pieces, unsigned first, unsigned group,
                                      unsigned count, unsigned lane)
{
    bool wanted = lane < group * PIECE_WORDS && first + lane / PIECE_WORDS < count;
    return wanted ? __ldcs((const unsigned *)(pieces + first) + lane) : 0;
}

static __device__ piece assemble(unsigned word, unsigned which)
{
    unsigned w[7];
#pragma unroll
    for (int i = 0; i < 7; i++) {
        w[i] = __shfl_sync(ALL_LANES, word, which * PIECE_WORDS + i);
    }
    return piece{w[0] | (unsigned long long)w[1] << 32,
                 w[2] | (unsigned long long)w[3] << 32,
                 w[4],
                 w[5],
                 w[6],
                 0};
}

extern "C" __global__ void __launch_bounds__(GATHER_BLOCK_THREADS)
    gather(const piece *pieces, unsigned count, unsigned *sums, const gather_tables *global_tables)
{
    __shared__ gather_tables tables;
    unsigned lane = threadIdx.x % GATHER_WARP;
    unsigned warps = gridDim.x * blockDim.x / GATHER_WARP;
    /* Each request costs the link about 30 bytes, so a long list is read in whole lines. */
    unsigned group = count >= 2 * warps * GATHER_WARP / PIECE_WORDS ? GATHER_WARP / PIECE_WORDS : 1;
    unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) / GATHER_WARP * group;
    unsigned next = fetch_word(pieces, first, group, count, lane);

    for (unsigned at = threadIdx.x; at < sizeof tables / sizeof(unsigned); at += blockDim.x) {
        ((unsigned *)&tables)[at] = ((const unsigned *)global_tables)[at];
    }
    __syncthreads();

    for (; first < count; first += warps * group) {
        unsigned word = next;
        next = fetch_word(pieces, first + warps * group, group, count, lane);
        unsigned own_sum = 0;
        for (unsigned which = 0; which < min(group, count - first); which++) {
            unsigned sum = gather_piece(&tables, assemble(word, which), lane);
            own_sum = lane == which ? sum : own_sum;
        }
        if (lane < group && first + lane < count) {
            sums[first + lane] = own_sum;
        }
    }
}
