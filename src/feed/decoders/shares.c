/* Each decoder gets a share that is in proportion to its rate for such a file. The rates are those
 * of an H100 and its host, for each of the decoder's units. The CUDA cores and the CPU count for
 * about half of what they can do, as the training needs them too. */
#include "feed/decoders/shares.h"

#include "base/crc32c.h"
#include "base/threads.h"

/* For the training process, the threads that read, and the one that feeds the hardware decoder. */
#define BUSY_CORES 4

/* One core would take so long over a larger file that its batch would wait. */
#define CPU_FILE_MAX_BYTES MIB

#define RIVAL_CROPS 7
#define HASHED_BYTES 256

/* What an image takes on one unit, in nanoseconds. */
typedef struct cost {
    double image;
    double byte;
    double pixel;
} cost;

static const cost costs[DECODE_METHODS] = {
    [BY_HARDWARE] = {30e3, 0, 1.45},
    [BY_CUDA] = {3.8e6, 19, 0},
    [BY_CPU] = {400e3, 26, 2},
};

unsigned shares_spare_cores(unsigned cores)
{
    return (unsigned)clamp(cores, BUSY_CORES, THREADS_MAX) - BUSY_CORES;
}

/* The CPU reads the codes down to the crop's last row, and transforms only the crop. */
static double crop_cost(const views *v, uint64_t key, const image_facts *facts)
{
    crop c = views_crop(v, 0, 0, key, facts);
    return 2 * (c.y.start + c.y.size) * facts->width + c.x.size * c.y.size;
}

/* From 0 up to 1, evenly: the part of an image's possible crops that are cheaper than its own.
 * The file breaks ties, so the key has no say where crops are not random. */
static double crop_rank(const views *v, uint64_t key, const image_facts *facts, slice file)
{
    double own = crop_cost(v, key, facts);
    unsigned cheaper = 0;
    unsigned alike = 1;
    for (uint64_t i = 1; i <= RIVAL_CROPS; i++) {
        double rival = crop_cost(v, mix64(key - i), facts);
        cheaper += rival < own;
        alike += rival == own;
    }
    slice end = slice_from(file, file.size - MIN(file.size, HASHED_BYTES));
    uint64_t hash = mix64(mix64(file.size) + crc32c(end.data, end.size) + (uint64_t)own);
    double chance = (double)(hash >> 11) * 0x1p-53;
    return (cheaper + alike * chance) / (RIVAL_CROPS + 1);
}

/* The cheapest crops go to the CPU, and the dearest to the hardware, which decodes whole images. */
decode_method shares_choose(const shares *s, const views *v, uint64_t key, const image_facts *facts,
                            slice file)
{
    const unsigned units[DECODE_METHODS] = {s->hardware_decoders, s->multiprocessors, s->cores};
    double rates[DECODE_METHODS];
    for (size_t i = 0; i < DECODE_METHODS; i++) {
        rates[i] = units[i] / (costs[i].image + costs[i].byte * (double)file.size +
                               costs[i].pixel * facts->width * facts->height);
    }
    double cuda = file.size <= CUDA_FILE_MAX_BYTES ? rates[BY_CUDA] : 0;
    double cpu = file.size <= CPU_FILE_MAX_BYTES ? rates[BY_CPU] : 0;
    if (cuda == 0) {
        return rates[BY_HARDWARE] > 0 ? BY_HARDWARE : BY_CPU;
    }
    double place = crop_rank(v, key, facts, file) * (1 + rates[BY_HARDWARE] / cuda);
    if (place >= 1) {
        return BY_HARDWARE;
    }
    return place < cpu / (cpu + cuda) ? BY_CPU : BY_CUDA;
}
