/* Each decoder gets a share that is in proportion to its rate for such a file. The rates are those
 * of an H100 and its host, for each of the decoder's units. */
#include "feed/decoders/shares.h"

#include "base/threads.h"

/* For the training process, the threads that read, and the one that feeds the hardware decoder. */
#define BUSY_CORES 4

#define RIVAL_CROPS 7

/* What an image takes on one unit, in nanoseconds. */
typedef struct cost {
    double image;
    double byte;
    double pixel;
} cost;

static const cost costs[DECODE_METHODS] = {
    [BY_HARDWARE] = {30e3, 0, 1.45},
    [BY_CUDA] = {5e6, 19, 0},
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

/* From 0 up to 1, evenly: the part of an image's possible crops that are cheaper than its own. */
static double crop_rank(const views *v, uint64_t key, const image_facts *facts)
{
    double own = crop_cost(v, key, facts);
    unsigned cheaper = 0;
    unsigned alike = 1;
    for (uint64_t i = 1; i <= RIVAL_CROPS; i++) {
        double rival = crop_cost(v, mix64(key - i), facts);
        cheaper += rival < own;
        alike += rival == own;
    }
    double chance = (double)(mix64(~key) >> 11) * 0x1p-53;
    return (cheaper + alike * chance) / (RIVAL_CROPS + 1);
}

/* The cheapest crops go to the CPU, and the dearest to the hardware, which decodes whole images. */
decode_method shares_choose(const shares *s, const views *v, uint64_t key, const image_facts *facts,
                            uint64_t file_bytes)
{
    const unsigned units[DECODE_METHODS] = {s->hardware_decoders, s->multiprocessors, s->cores};
    double rates[DECODE_METHODS];
    for (size_t i = 0; i < DECODE_METHODS; i++) {
        rates[i] = units[i] / (costs[i].image + costs[i].byte * (double)file_bytes +
                               costs[i].pixel * facts->width * facts->height);
    }
    rates[BY_CUDA] = file_bytes <= CUDA_FILE_MAX_BYTES ? rates[BY_CUDA] : 0;
    double place = crop_rank(v, key, facts) * (rates[BY_HARDWARE] + rates[BY_CUDA] + rates[BY_CPU]);
    if (place >= rates[BY_CPU] + rates[BY_CUDA] && rates[BY_HARDWARE] > 0) {
        return BY_HARDWARE;
    }
    return place >= rates[BY_CPU] && rates[BY_CUDA] > 0 ? BY_CUDA : BY_CPU;
}
