#include "source/job_listing.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"

#include <unistd.h>

#define AGE_MAX_NS (60 * NS_PER_S)

/* A byte for each rank follows. */
typedef struct record {
    uint64_t job;
    int64_t listed_ns;
} record;

static uint64_t job_digest(uint32_t world_size)
{
    static const char *const variables[] = {"MASTER_ADDR",         "MASTER_PORT",
                                            "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
                                            "SLURM_JOB_ID",        "SLURM_STEP_ID"};
    uint64_t digest = world_size;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = text_variable(variables[i]);
        digest = text_digest(digest, slice_of(value ? value : ""));
    }
    return digest;
}

static bool mark(const manifest_cache *c, uint32_t rank)
{
    return io_write(c->lock_fd, "\1", 1, sizeof(record) + rank) == 0;
}

void job_listing_begin(const manifest_cache *c, uint32_t rank, uint32_t world_size)
{
    record r = {job_digest(world_size), clock_ns(CLOCK_REALTIME)};
    if (ftruncate(c->lock_fd, 0) == 0 && mark(c, rank)) {
        io_write(c->lock_fd, &r, sizeof r, 0);
    }
}

bool job_listing_join(const manifest_cache *c, uint32_t rank, uint32_t world_size)
{
    record r = {0};
    char has_taken = 0;
    return io_read_all(c->lock_fd, &r, sizeof r, 0) == 0 && r.job == job_digest(world_size) &&
           (uint64_t)clock_ns(CLOCK_REALTIME) - (uint64_t)r.listed_ns < AGE_MAX_NS &&
           io_read(c->lock_fd, &has_taken, 1, sizeof r + rank, &(size_t){0}) == 0 && !has_taken &&
           manifest_cache_is_in_use(c) && mark(c, rank);
}
