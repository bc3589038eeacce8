/* Products of square FP8 matrices, by cuBLASLt. The calling thread must have entered the GPU. */
#pragma once

#include "gpu/gpu.h"

typedef struct blas_fp8 blas_fp8;

/* TW_UNSUPPORTED if the GPU or the library has no FP8, or the side is no multiple of 16. Close it
 * after a failure too. */
tw_status blas_fp8_open(unsigned side, void *stream, blas_fp8 **opened, tw_error *error);
void blas_fp8_close(blas_fp8 *b);

/* Queues `product` = `left` × the transpose of `right`. All are row-major. The operands are E4M3,
 * and the product is BF16. */
tw_status blas_fp8_multiply(blas_fp8 *b, uint64_t left, uint64_t right, uint64_t product,
                            tw_error *error);
