/* Stand-ins for the CUDA driver, cuFile, cuBLAS and NVML, so that everything around the kernel runs
 * without a GPU, under the sanitizers. They prove nothing about the kernel or the real libraries:
 * `make test-gpu` does that. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Set in every address of the fake GPU, so that the host faults on one, and the GPU on any other.
 */
#define FAKE_ADDRESS_BIT ((uint64_t)1 << 62)

/* A consumer's stream is a pointer to one of these. */
typedef struct fake_stream {
    atomic_bool busy;
    uint64_t pieces; /* the arguments of a gather that has not run yet */
    unsigned piece_count;
    uint64_t sums;
} fake_stream;

typedef enum fake_cufile_mode {
    FAKE_CUFILE_DIRECT,
    FAKE_CUFILE_COMPAT,
    FAKE_CUFILE_REFUSES_FIRST, /* the first file that it sees, and takes the others directly */
    FAKE_CUFILE_REFUSES,
} fake_cufile_mode;

typedef struct fake_gpu {
    atomic_bool refuses_file_pins;
    atomic_bool out_of_memory;
    _Atomic fake_cufile_mode cufile_mode;
    _Atomic uint64_t refused_inode;
    atomic_long live;     /* allocations, pins, streams, events and handles */
    atomic_uint contexts; /* a bit for each card */

    /* A test's own version of the kernels "resample" and "yuv_to_rgb". */
    void (*run_pixels)(const char *kernel, unsigned grid_height, void **arguments);
} fake_gpu;

extern fake_gpu fake;

/* Only work moves it. Each thread has its own, as each card of `mark` has its own thread. */
uint64_t *fake_clock_ns(void);

#define FAKE_LINK_NS_PER_BYTE 50
#define FAKE_COPY_NS_PER_BYTE 10

/* Whether $FAKE_CARD names this, which is how tests of the command line set the fake up. */
bool fake_card_has(const char *trait);
void fake_hang_if(const char *trait);

#define FAKE_UUID "the fake's UUID."

/* The host's view of `size` bytes that the GPU may use. Aborts if it may not. */
void *fake_resolve(uint64_t address, uint64_t size, bool write);
