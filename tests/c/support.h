/* What the C tests share: a fresh store for each, and bytes that follow from a seed. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* base/error.h has its own */

#include "base/task.h"
#include "fake_gpu.h"
#include "faults.h"
#include "store/store.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct fixture {
    char root[256];
    char folder[300]; /* the store's */
    tw_store *store;
    tw_writer *writer;
    tw_error error;
} fixture;

extern fixture fx;

/* The store's segments are small, so that objects of a few MiB span several. */
#define TEST_SEGMENT_BYTES (4 * MIB)

int fixture_open(void **state);
int fixture_close(void **state);
#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, fixture_open, fixture_close)

void fixture_reopen(void);
void fixture_close_store(void);

/* The call passes `&fx.error`. */
#define assert_ok(call) expect_status(call, TW_OK, "", __FILE__, __LINE__)
#define assert_fails(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)
void expect_status(tw_status got, tw_status wanted, const char *words, const char *file, int line);

/* Formats into one of a few buffers that are reused in turn. */
const char *text(const char *format, ...) PRINTF_LIKE(1);

uint64_t next_random(uint64_t *state);

/* The caller frees them. */
char *seeded_bytes(uint64_t seed, size_t size);

void put_seeded(tw_writer *writer, const char *address, uint64_t seed, size_t size);
void commit_seeded(const char *address, uint64_t seed, size_t size);

/* Reads a whole object through the host path. */
tw_status read_object(const char *address, char **data, size_t *size);
void assert_seeded(const char *address, uint64_t seed, size_t size);
void assert_absent(const char *address);

/* An object's first extent. */
extent extent_of(const char *address);
const char *path_of_segment(uint32_t id);
void flip_bit(const char *path, uint64_t offset);
uint64_t segment_bytes_total(size_t *count);
void evict_segments(void);
