#include "gpu/gpu.h"

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/memory.h"
#include "base/threads.h"
#include "gpu/driver.h"
#include "gpu/piece.h"

#include <pthread.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#define TOUCH_BYTES (64 * MIB)
#define OLDEST_MAJOR 8 /* Ampere */

/* From tools/compile_kernels.py: machine code for two generations, and PTX for the later ones. */
extern const unsigned char kernels_sm_80[], kernels_sm_90[], kernels_ptx[];

static pthread_mutex_t gpus_mutex = PTHREAD_MUTEX_INITIALIZER;
static gpu gpus[GPUS_MAX];

static _Thread_local unsigned entered;
static _Thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;

tw_status gpu_parse_device(const char *device, long *ordinal, tw_error *error)
{
    *ordinal = 0;
    if (strcasecmp(device, "cuda") == 0) {
        return TW_OK;
    }
    if (strncasecmp(device, "cuda:", 5) == 0 && device[5] &&
        strspn(device + 5, "0123456789") == strlen(device + 5)) {
        *ordinal = strtol(device + 5, NULL, 10);
        return TW_OK;
    }
    return fail(error, TW_INVALID, "the device is \"%s\"; expected cpu, cuda or cuda:N", device);
}

static void fill_tables(gather_tables *tables)
{
    for (unsigned place = 0; place < 4; place++) {
        for (unsigned byte = 0; byte < 256; byte++) {
            tables->by_word[place][byte] = crc32c_shift(byte << 8 * place, 4);
            tables->by_row[place][byte] =
                crc32c_shift(byte << 8 * place, 4 + 16 * (GATHER_WARP - 1));
        }
    }
    for (uint64_t i = 0; i < GATHER_WARP; i++) {
        tables->vectors[i] = crc32c_shift(CRC32C_ONE, 16 * i);
        tables->doublings[i] = crc32c_shift(CRC32C_ONE, (uint64_t)1 << i);
    }
}

static tw_status upload_tables(gpu *g, tw_error *error)
{
    gather_tables tables;
    fill_tables(&tables);
    void *stream = NULL;
    TRY(gpu_allocate(sizeof tables, &g->gather_tables, error));
    TRY(gpu_stream_open(&stream, error));
    tw_status status = gpu_copy_to_device(g->gather_tables, &tables, sizeof tables, stream, error);
    if (status == TW_OK) {
        status = gpu_stream_wait(stream, error);
    }
    gpu_stream_close(stream);
    return status;
}

/* Loads the kernels into the current context. */
static tw_status load_kernels(gpu *g, int major, tw_error *error)
{
    const void *image = major == 8 ? kernels_sm_80 : major == 9 ? kernels_sm_90 : kernels_ptx;
    CUmodule module = NULL;
    TRY(upload_tables(g, error));
    TRY(driver_check(driver.cuModuleLoadData(&module, image),
                     "load the kernels, which need a driver for CUDA 12 or later", error));
    g->module = module;
    TRY(driver_check(driver.cuModuleGetFunction(&g->resample, module, "resample"), "find a kernel",
                     error));
    TRY(driver_check(driver.cuModuleGetFunction(&g->expand, module, "expand"), "find a kernel",
                     error));
    return driver_check(driver.cuModuleGetFunction(&g->gather, module, "gather"), "find a kernel",
                        error);
}

static tw_status start_gpu(gpu *g, tw_error *error)
{
    CUdevice device = 0;
    int major = 0;
    TRY(driver_check(driver.cuDeviceGet(&device, g->ordinal), "find the GPU", error));
    driver.cuDeviceGetName(g->name, sizeof g->name, device);
    driver.cuDeviceGetUuid_v2(&g->uuid, device);
    driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    if (major < OLDEST_MAJOR) {
        return fail(error, TW_GPU, "%s is too old; Tensorwell needs an Ampere GPU or a newer one",
                    g->name);
    }
    char pci_bus[32] = "";
    driver.cuDeviceGetPCIBusId(pci_bus, sizeof pci_bus, device);
    g->node = numa_node_of(PCI_DEVICES, pci_bus);
    if (!g->context) {
        TRY(driver_check(driver.cuDevicePrimaryCtxRetain(&g->context, device), "open the GPU",
                         error));
    }
    gpu_enter(g);
    tw_status status = load_kernels(g, major, error);
    gpu_leave(g);
    return status;
}

tw_status gpu_open(const char *device, const gpu **opened, tw_error *error)
{
    *opened = NULL;
    if (!device || strcasecmp(device, "cpu") == 0) {
        return TW_OK;
    }
    long ordinal = 0;
    int count = 0;
    TRY(gpu_parse_device(device, &ordinal, error));
    tw_error cause;
    if (driver_count_gpus(&count, &cause) != TW_OK) {
        return fail(error, cause.status, "%s; choose the device \"cpu\"", cause.message);
    }
    if (ordinal >= MIN(count, GPUS_MAX)) {
        return fail(error, TW_GPU, "%s: no such GPU; this process sees %d", device, count);
    }
    gpu *g = &gpus[ordinal];
    tw_status status = TW_OK;
    pthread_mutex_lock(&gpus_mutex);
    if (!g->gather) {
        g->ordinal = (int)ordinal;
        status = start_gpu(g, error);
    }
    pthread_mutex_unlock(&gpus_mutex);
    *opened = status == TW_OK ? g : NULL;
    return status;
}

int gpu_ordinal(const gpu *g)
{
    return g ? g->ordinal : -1;
}

void gpu_move_near(const gpu *g)
{
    static _Thread_local bool has_moved;
    if (g && !has_moved) {
        /* Remote memory slows a thread less than sharing a core does. */
        numa_move_to(&g->node, MIN(thread_cores(), THREADS_MAX) / 2);
        has_moved = true;
    }
}

void gpu_enter(const gpu *g)
{
    if (g) {
        driver.cuCtxPushCurrent(g->context);
        /* Otherwise our allocations and polls would spoil a CUDA graph that is being captured. */
        if (entered++ == 0) {
            driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
        }
    }
}

void gpu_leave(const gpu *g)
{
    if (g) {
        if (--entered == 0) {
            driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
        }
        CUcontext popped = NULL;
        driver.cuCtxPopCurrent(&popped);
    }
}

tw_status gpu_allocate(uint64_t size, uint64_t *address, tw_error *error)
{
    CUdeviceptr allocated = 0;
    CUresult result = driver.cuMemAlloc(&allocated, size);
    *address = allocated;
    return driver_check(result, "allocate GPU memory", error);
}

void gpu_free(uint64_t address)
{
    if (address) {
        driver.cuMemFree(address);
    }
}

tw_status gpu_copy_to_host(void *to, uint64_t from, size_t size, tw_error *error)
{
    return driver_check(driver.cuMemcpyDtoH(to, from, size), "copy from the GPU", error);
}

tw_status gpu_copy_to_device(uint64_t to, const void *from, size_t size, void *stream,
                             tw_error *error)
{
    return driver_check(driver.cuMemcpyHtoDAsync(to, from, size, stream), "copy to the GPU", error);
}

tw_status gpu_queue_copy_to_host(void *to, uint64_t from, size_t size, void *stream,
                                 tw_error *error)
{
    return driver_check(driver.cuMemcpyDtoHAsync(to, from, size, stream), "copy from the GPU",
                        error);
}

tw_status gpu_queue_copy(uint64_t to, uint64_t from, size_t size, void *stream, tw_error *error)
{
    return driver_check(driver.cuMemcpyDtoDAsync(to, from, size, stream), "copy within the GPU",
                        error);
}

static tw_status pin(void *memory, size_t size, unsigned flags, uint64_t *address, tw_error *error)
{
    TRY(driver_check(driver.cuMemHostRegister(memory, size, flags | CU_MEMHOSTREGISTER_DEVICEMAP),
                     "pin memory", error));
    CUdeviceptr mapped = 0;
    CUresult result = driver.cuMemHostGetDevicePointer(&mapped, memory, 0);
    if (result != CUDA_SUCCESS) {
        gpu_unpin(memory);
    }
    *address = mapped;
    return driver_check(result, "map pinned memory", error);
}

tw_status gpu_pin(void *memory, size_t size, uint64_t *address, tw_error *error)
{
    tw_error cause;
    /* The kernel refuses to pin a file's pages for writing. */
    if (pin(memory, size, CU_MEMHOSTREGISTER_READ_ONLY, address, &cause) != TW_OK) {
        return fail(error, TW_UNSUPPORTED, "the path `mapped` cannot run: %s", cause.message);
    }
    return TW_OK;
}

void gpu_unpin(void *memory)
{
    driver.cuMemHostUnregister(memory);
}

/* Pinning would fault the pages in by itself, for one thread at a time. */
static tw_status touch_pages(void *context, unsigned worker, size_t item, tw_error *error)
{
    const shared_memory *memory = context;
    size_t at = item * TOUCH_BYTES;
    madvise(memory->host + at, MIN(memory->size - at, TOUCH_BYTES), MADV_POPULATE_WRITE);
    return TW_OK;
}

tw_status shared_allocate(const gpu *g, size_t size, shared_memory *memory, tw_error *error)
{
    char *host = pages_allocate(size);
    if (!host) {
        return fail_memory(error);
    }
    if (g) {
        numa_prefer(&g->node, host, size);
        parallel_for(divide_up(size, TOUCH_BYTES), thread_cores(), touch_pages,
                     &(shared_memory){host, 0, size}, NULL);
    }
    /* Copy-on-write after a fork would part us from the pages that the hardware uses. */
    madvise(host, size, MADV_DONTFORK);
    uint64_t address = (uintptr_t)host;
    tw_status status = g ? pin(host, size, 0, &address, error) : TW_OK;
    if (status != TW_OK) {
        pages_free(host, size);
        return status;
    }
    *memory = (shared_memory){host, address, size};
    return TW_OK;
}

void shared_free(const gpu *g, shared_memory *memory)
{
    if (g && memory->host) {
        gpu_unpin(memory->host);
    }
    pages_free(memory->host, memory->size);
    *memory = (shared_memory){0};
}

tw_status gpu_share(shared_memory *memory, bool *pinned, tw_error *error)
{
    CUresult result =
        driver.cuMemHostRegister(memory->host, memory->size, CU_MEMHOSTREGISTER_DEVICEMAP);
    *pinned = result == CUDA_SUCCESS;
    CUdeviceptr mapped = 0;
    if (*pinned || result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
        result = driver.cuMemHostGetDevicePointer(&mapped, memory->host, 0);
    }
    memory->address = mapped;
    return driver_check(result, "pin memory", error);
}

bool gpu_allows_rdma(const gpu *g)
{
    CUdevice device = 0;
    int has_dma_buf = 0;
    driver.cuDeviceGet(&device, g->ordinal);
    driver.cuDeviceGetAttribute(&has_dma_buf, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, device);
    return has_dma_buf || access("/sys/module/nvidia_peermem", F_OK) == 0;
}

tw_status gpu_stream_open(void **stream, tw_error *error)
{
    int lowest = 0;
    int highest = 0;
    driver.cuCtxGetStreamPriorityRange(&lowest, &highest);
    CUstream created = NULL;
    CUresult result = driver.cuStreamCreateWithPriority(&created, CU_STREAM_NON_BLOCKING, highest);
    *stream = created;
    return driver_check(result, "create a stream", error);
}

void gpu_stream_close(void *stream)
{
    if (stream) {
        driver.cuStreamDestroy(stream);
    }
}

bool gpu_stream_is_busy(void *stream)
{
    return driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
}

void gpu_pause(int64_t waiting_since_ns)
{
    uint64_t waited_ns = (uint64_t)(monotonic_ns() - waiting_since_ns);
    sleep_ns((int64_t)clamp(waited_ns / 8, 50 * NS_PER_US, NS_PER_MS));
}

tw_status gpu_stream_wait(void *stream, tw_error *error)
{
    int64_t start_ns = monotonic_ns();
    CUresult result = CUDA_SUCCESS;
    while ((result = driver.cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY) {
        gpu_pause(start_ns);
    }
    return driver_check(result, "finish a transfer on the GPU", error);
}

tw_status gpu_stream_sync(void *stream, tw_error *error)
{
    return driver_check(driver.cuStreamSynchronize(stream), "wait for a stream", error);
}

static tw_status record(void **event, unsigned flags, void *stream, tw_error *error)
{
    if (!*event) {
        CUevent created = NULL;
        TRY(driver_check(driver.cuEventCreate(&created, flags), "create an event", error));
        *event = created;
    }
    return driver_check(driver.cuEventRecord(*event, stream), "record an event on a stream", error);
}

tw_status gpu_event_record(void **event, void *stream, tw_error *error)
{
    return record(event, CU_EVENT_DISABLE_TIMING, stream, error);
}

tw_status gpu_event_poll(void *event, bool *done, tw_error *error)
{
    CUresult result = driver.cuEventQuery(event);
    *done = result != CUDA_ERROR_NOT_READY;
    return *done ? driver_check(result, "wait for a stream", error) : TW_OK;
}

void gpu_event_close(void *event)
{
    if (event) {
        driver.cuEventDestroy(event);
    }
}

tw_status gpu_event_record_time(void **event, void *stream, tw_error *error)
{
    return record(event, CU_EVENT_DEFAULT, stream, error);
}

tw_status gpu_event_seconds(void *first, void *second, double *seconds, tw_error *error)
{
    float ms = 0;
    CUresult result = driver.cuEventElapsedTime(&ms, first, second);
    *seconds = (double)ms / 1000;
    return driver_check(result, "read the GPU's timer", error);
}
