#include "fake_gpu.h"

#include "base/base.h"
#include "base/crc32c.h"
#include "gpu/expand.h"
#include "gpu/piece.h"

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REGIONS_MAX 65536

typedef struct region {
    uint64_t start;
    uint64_t size;
    bool writable;
} region;

fake_gpu fake;

static pthread_rwlock_t regions_lock = PTHREAD_RWLOCK_INITIALIZER;
static region regions[REGIONS_MAX];
static size_t region_count;
static _Thread_local int context_depth;
static int expand_function;

static char screen_kernel;
static char resample_kernel[] = "resample";
static char yuv_kernel[] = "yuv_to_rgb";

uint64_t *fake_clock_ns(void)
{
    static _Thread_local uint64_t clock_ns;
    return &clock_ns;
}

static void require(bool condition, const char *rule)
{
    if (!condition) {
        fprintf(stderr, "fake GPU: %s\n", rule);
        abort();
    }
}

static CUresult in_context(long created)
{
    require(context_depth > 0, "a call needs a current context");
    fake.live += created;
    return CUDA_SUCCESS;
}

static CUresult add_region(void *start, size_t size, bool writable)
{
    pthread_rwlock_wrlock(&regions_lock);
    require(region_count < REGIONS_MAX, "too many regions");
    regions[region_count++] = (region){(uintptr_t)start, size, writable};
    pthread_rwlock_unlock(&regions_lock);
    return in_context(1);
}

static CUresult remove_region(void *start)
{
    pthread_rwlock_wrlock(&regions_lock);
    size_t i = 0;
    while (i < region_count && regions[i].start != (uintptr_t)start) {
        i++;
    }
    require(i < region_count, "only what was allocated or pinned may be given back");
    regions[i] = regions[--region_count];
    pthread_rwlock_unlock(&regions_lock);
    return in_context(-1);
}

void *fake_resolve(uint64_t address, uint64_t size, bool write)
{
    address ^= FAKE_ADDRESS_BIT;
    bool found = size == 0;
    pthread_rwlock_rdlock(&regions_lock);
    for (const region *r = regions; !found && r < regions + region_count; r++) {
        found = address >= r->start && address + size <= r->start + r->size && r->writable >= write;
    }
    pthread_rwlock_unlock(&regions_lock);
    require(found, "the GPU may use only memory that is allocated or pinned");
    return pointer_to(address);
}

/* Calls whose only effect is to store a value. */
#define GIVES(signature, out, value)                                                               \
    CUresult signature                                                                             \
    {                                                                                              \
        *(out) = (value);                                                                          \
        return CUDA_SUCCESS;                                                                       \
    }

GIVES(cuGetErrorString(CUresult error, const char **pStr), pStr, "the fake refuses")
GIVES(cuDeviceGetCount(int *count), count, fake_card_has("twin") ? 2 : 1)
GIVES(cuDeviceGet(CUdevice *device, int ordinal), device, ordinal)
GIVES(cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev), pi, 9)
GIVES(cuDeviceTotalMem(size_t *bytes, CUdevice dev), bytes, 80 * GIB)
GIVES(cuCtxPushCurrent(CUcontext ctx), &context_depth, context_depth + 1)
GIVES(cuCtxPopCurrent(CUcontext *pctx), &context_depth, context_depth - 1)
GIVES(cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority), greatestPriority, -1)
GIVES(cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode), mode, *mode)
GIVES(cuModuleLoadData(CUmodule *module, const void *image), module, (CUmodule)&fake)
GIVES(cuDriverGetVersion(int *driverVersion), driverVersion, 12000)
GIVES(cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name), hfunc,
      strcmp(name, "expand") == 0          ? (CUfunction)&expand_function
      : strcmp(name, resample_kernel) == 0 ? (CUfunction)resample_kernel
      : strcmp(name, yuv_kernel) == 0      ? (CUfunction)yuv_kernel
      : strcmp(name, "screen") == 0        ? (CUfunction)&screen_kernel
                                           : (CUfunction)&fake)
GIVES(cuMemGetInfo(size_t *free, size_t *total), free, 70 * MIB)
GIVES(cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags), pdptr,
      (uintptr_t)p | FAKE_ADDRESS_BIT)

bool fake_card_has(const char *trait)
{
    const char *traits = getenv("FAKE_CARD");
    return traits && strstr(traits, trait);
}

void fake_hang_if(const char *trait)
{
    while (fake_card_has(trait)) {
        sleep(1);
    }
}

CUresult cuInit(unsigned Flags)
{
    fake_hang_if("driver_hangs");
    if (fake_card_has("cufile_")) {
        fake.cufile_mode =
            fake_card_has("cufile_compat") ? FAKE_CUFILE_COMPAT : FAKE_CUFILE_REFUSES;
    }
    return fake_card_has("absent") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, (size_t)len, "Stand-in PCIe%s", fake_card_has("mig") ? " MIG 3g.40gb" : "");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    *uuid = (CUuuid){FAKE_UUID};
    uuid->bytes[0] = (char)(uuid->bytes[0] + dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", 0x0a + 0x80 * dev);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    *pctx = (CUcontext)&fake;
    fake.contexts |= 1U << dev;
    return CUDA_SUCCESS;
}

/* A kernel runs as late as it may: when its stream is next used. */
static void run_kernel(fake_stream *s)
{
    if (!s || s->piece_count == 0) {
        return;
    }
    const piece *pieces = fake_resolve(s->pieces, s->piece_count * sizeof(piece), false);
    uint32_t *sums = fake_resolve(s->sums, s->piece_count * sizeof(uint32_t), true);
    bool garbles = fake_card_has("gather_garbles");
    for (const piece *p = pieces; p < pieces + s->piece_count; p++) {
        const void *source = fake_resolve(p->source, p->size, false);
        if (p->target) {
            memcpy(fake_resolve(p->target, p->size, true), source, p->size);
        }
        if (p->target && garbles) {
            *(char *)fake_resolve(p->target, 1, true) ^= 1;
        }
        uint32_t start = p->flags & PIECE_FIRST ? CRC32C_START : 0;
        sums[p - pieces] = crc32c_shift(crc32c_feed(start, source, p->size), p->after);
    }
    s->piece_count = 0;
}

static uint64_t resolve_array(uint64_t address, uint64_t size, bool write)
{
    return (uintptr_t)fake_resolve(address, size, write);
}

/* What each of the kernel's threads does. */
static void run_expand(expand_job job, unsigned threads)
{
    const expand_run *runs = fake_resolve(job.runs, (job.run_count + 1) * sizeof *runs, false);
    uint64_t bytes = job.total * sizeof(int64_t);
    job.tokens = job.tokens ? resolve_array(job.tokens, 1, false) : 0;
    job.input_ids = resolve_array(job.input_ids, bytes, true);
    job.labels = resolve_array(job.labels, bytes, true);
    job.position_ids = resolve_array(job.position_ids, bytes, true);
    job.attention_mask = job.attention_mask ? resolve_array(job.attention_mask, bytes, true) : 0;
    job.complaint = resolve_array(job.complaint, sizeof(unsigned), true);
    for (unsigned at = 0; at < MIN(threads, job.total); at++) {
        expand_one(&job, runs[expand_find_run(runs, job.run_count, at)], at);
    }
}

static CUresult run_screen(void **arguments)
{
    uint64_t given[7];
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        given[i] = *(uint64_t *)arguments[i];
    }
    uint64_t size = given[2] * sizeof(uint64_t);
    uint64_t *words = fake_resolve(given[0], size, true);
    const uint64_t *reference = given[1] ? fake_resolve(given[1], size, false) : NULL;
    uint64_t *mismatches = given[6] ? fake_resolve(given[6], sizeof(uint64_t), true) : NULL;
    for (uint64_t i = 0; i < given[2]; i++) {
        uint64_t expected = reference ? reference[i] : ((given[3] + i) & given[4]) ^ given[5];
        if (mismatches) {
            *mismatches += words[i] != expected;
        } else {
            words[i] = expected;
        }
    }
    if (!mismatches && fake_card_has("stuck_bit") && size == 4 * MIB) {
        words[77] |= 1U << 9;
    }
    *fake_clock_ns() += size * FAKE_COPY_NS_PER_BYTE;
    return in_context(0);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    if (f == (CUfunction)&screen_kernel) {
        return run_screen(kernelParams);
    }
    if (f == (CUfunction)resample_kernel || f == (CUfunction)yuv_kernel) {
        fake.run_pixels((const char *)f, gridDimY, kernelParams);
        return in_context(0);
    }
    fake_hang_if("gather_hangs");
    fake_stream *s = (fake_stream *)hStream;
    run_kernel(s);
    if (f == (CUfunction)&expand_function) {
        run_expand(*(expand_job *)kernelParams[0], gridDimX * blockDimX);
        return in_context(0);
    }
    s->pieces = *(uint64_t *)kernelParams[0];
    s->piece_count = *(unsigned *)kernelParams[1];
    s->sums = *(uint64_t *)kernelParams[2];
    return in_context(0);
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    bool full = fake.out_of_memory || (bytesize >= 2 * MIB && fake_card_has("little_memory"));
    void *memory = full ? NULL : malloc(bytesize);
    *dptr = memory ? (uintptr_t)memory | FAKE_ADDRESS_BIT : 0;
    return memory ? add_region(memory, bytesize, true) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    void *memory = fake_resolve(dptr, 0, true);
    remove_region(memory);
    free(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    bool file = Flags & CU_MEMHOSTREGISTER_READ_ONLY;
    return file && fake.refuses_file_pins ? CUDA_ERROR_NOT_SUPPORTED
                                          : add_region(p, bytesize, !file);
}

CUresult cuMemHostUnregister(void *p)
{
    return remove_region(p);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    memcpy(fake_resolve(dstDevice, ByteCount, true), srcHost, ByteCount);
    if (fake_card_has("uploads_zeros")) {
        memset(fake_resolve(dstDevice, ByteCount, true), 0, ByteCount);
    }
    *fake_clock_ns() += ByteCount * FAKE_LINK_NS_PER_BYTE;
    return in_context(0);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    memcpy(dstHost, fake_resolve(srcDevice, ByteCount, false), ByteCount);
    return in_context(0);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    *fake_clock_ns() += ByteCount * FAKE_LINK_NS_PER_BYTE;
    return cuMemcpyDtoH(fake_resolve((uintptr_t)dstHost | FAKE_ADDRESS_BIT, ByteCount, true),
                        srcDevice, ByteCount);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    fake_hang_if("copy_hangs");
    *fake_clock_ns() += ByteCount * FAKE_COPY_NS_PER_BYTE;
    size_t size = ByteCount - fake_card_has("short_copy");
    return cuMemcpyDtoH(fake_resolve(dstDevice, size, true), srcDevice, size);
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    return in_context(0);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    if (fake_card_has("pairs_refuse")) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    *fake_clock_ns() += ByteCount * 2 * FAKE_COPY_NS_PER_BYTE;
    return cuMemcpyDtoH(fake_resolve(dstDevice, ByteCount, true), srcDevice,
                        ByteCount - fake_card_has("pairs_garble"));
}

CUresult cuCtxSynchronize(void)
{
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    run_kernel((fake_stream *)hStream);
    if (hStream) {
        ((fake_stream *)hStream)->busy = false;
    }
    return in_context(0);
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    fake_stream *stream = calloc(1, sizeof *stream);
    *phStream = (CUstream)stream;
    return in_context(1);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    require(((fake_stream *)hStream)->piece_count == 0, "a kernel must be waited for");
    free(hStream);
    return in_context(-1);
}

CUresult cuStreamQuery(CUstream hStream)
{
    run_kernel((fake_stream *)hStream);
    return hStream && ((fake_stream *)hStream)->busy ? CUDA_ERROR_NOT_READY : in_context(0);
}

/* An event is done whenever its stream is idle. */
typedef struct event {
    CUstream stream;
    uint64_t clock_ns;
} event;

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    event *recorded = calloc(1, sizeof *recorded);
    *phEvent = (CUevent)recorded;
    return in_context(1);
}

CUresult cuEventDestroy(CUevent hEvent)
{
    free(hEvent);
    return in_context(-1);
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    *(event *)hEvent = (event){hStream, *fake_clock_ns()};
    return in_context(0);
}

CUresult cuEventQuery(CUevent hEvent)
{
    return cuStreamQuery(((event *)hEvent)->stream);
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    uint64_t ns = ((event *)hEnd)->clock_ns - ((event *)hStart)->clock_ns;
    *pMilliseconds = fake_card_has("stopped_clock") ? 0 : (float)ns / 1e6F;
    return in_context(0);
}
