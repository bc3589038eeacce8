#include "gpu/screen.h"

#include "gpu/driver.h"

#include <pthread.h>

#define BLOCK_THREADS 256
#define BLOCKS_MAX 8192

/* Apart from the driver's table, since only `mark` needs them. */
#define SCREEN_FUNCTIONS(X) X(cuMemGetInfo) X(cuCtxEnablePeerAccess) X(cuMemcpyPeerAsync)

typedef struct screen_functions {
    SCREEN_FUNCTIONS(LIBRARY_FIELD)
} screen_functions;

static screen_functions more;
static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static tw_error load_outcome;

static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(screen_functions, name, false)
    static const library_symbol symbols[] = {SCREEN_FUNCTIONS(SYMBOL)};
    library_load("libcuda.so.1", symbols, COUNT_OF(symbols), &more, &load_outcome);
}

tw_status screen_open(screen *s, const gpu *g, void *stream, tw_error *error)
{
    pthread_once(&load_once, load);
    if (load_outcome.status != TW_OK) {
        return error_copy(error, &load_outcome);
    }
    CUfunction kernel = NULL;
    TRY(driver_check(driver.cuModuleGetFunction(&kernel, g->module, "screen"), "find a kernel",
                     error));
    *s = (screen){kernel, stream};
    TRY(gpu_allocate(sizeof(uint64_t), &s->counter, error));
    TRY(gpu_copy_to_device(s->counter, &(uint64_t){0}, sizeof(uint64_t), stream, error));
    return gpu_stream_wait(stream, error);
}

void screen_close(screen *s)
{
    gpu_free(s->counter);
    *s = (screen){0};
}

static tw_status launch(const screen *s, uint64_t address, uint64_t reference, uint64_t size,
                        screen_pattern p, uint64_t counter, tw_error *error)
{
    uint64_t count = size / sizeof(uint64_t);
    void *arguments[] = {&address, &reference, &count, &p.seed, &p.keep, &p.flip, &counter};
    unsigned blocks = (unsigned)MIN(count / BLOCK_THREADS + 1, BLOCKS_MAX);
    return driver_check(driver.cuLaunchKernel(s->kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0,
                                              s->stream, arguments, NULL),
                        "launch the screening kernel", error);
}

tw_status screen_write(const screen *s, uint64_t address, uint64_t size, screen_pattern p,
                       tw_error *error)
{
    return launch(s, address, 0, size, p, 0, error);
}

tw_status screen_check(const screen *s, uint64_t address, uint64_t size, screen_pattern p,
                       tw_error *error)
{
    return launch(s, address, 0, size, p, s->counter, error);
}

tw_status screen_compare(const screen *s, uint64_t address, uint64_t reference, uint64_t size,
                         tw_error *error)
{
    return launch(s, address, reference, size, (screen_pattern){0}, s->counter, error);
}

tw_status screen_count(const screen *s, uint64_t *mismatches, tw_error *error)
{
    TRY(gpu_stream_wait(s->stream, error));
    return gpu_copy_to_host(mismatches, s->counter, sizeof *mismatches, error);
}

tw_status screen_free_bytes(uint64_t *bytes, tw_error *error)
{
    size_t unused = 0;
    size_t total = 0;
    TRY(driver_check(more.cuMemGetInfo(&unused, &total), "ask for the free memory", error));
    *bytes = unused;
    return TW_OK;
}

bool screen_link(const gpu *to)
{
    CUresult result = more.cuCtxEnablePeerAccess(to->context, 0);
    return result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

tw_status screen_queue_peer_copy(const gpu *to_gpu, uint64_t to, const gpu *from_gpu, uint64_t from,
                                 size_t size, void *stream, tw_error *error)
{
    return driver_check(
        more.cuMemcpyPeerAsync(to, to_gpu->context, from, from_gpu->context, size, stream),
        "copy to another GPU", error);
}
