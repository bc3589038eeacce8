/* A product takes 100 ms of the fake's clock, unless a trait says otherwise. */
#include "fake_gpu.h"

#include <library_types.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PRODUCT_NS 100000000

typedef struct handle {
    unsigned products;
} handle;

int cublasCreate_v2(handle **created);
int cublasDestroy_v2(handle *h);
int cublasGetVersion_v2(handle *h, int *version);
int cublasSetStream_v2(handle *h, void *stream);
int cublasGemmEx(handle *h, int op_a, int op_b, int m, int n, int k, const void *alpha,
                 const void *a, cudaDataType a_type, int a_stride, const void *b,
                 cudaDataType b_type, int b_stride, const void *beta, void *c, cudaDataType c_type,
                 int c_stride, int compute_type, int algorithm);

int cublasCreate_v2(handle **created)
{
    *created = calloc(1, sizeof(handle));
    return 0;
}

int cublasDestroy_v2(handle *h)
{
    free(h);
    return 0;
}

int cublasGetVersion_v2(handle *h, int *version)
{
    *version = 120000;
    return 0;
}

int cublasSetStream_v2(handle *h, void *stream)
{
    return 0;
}

/* Both types are a float with fewer bits. FP16's exponent has another bias, which a scale undoes.
 */
static float widen(uint16_t half, cudaDataType type)
{
    uint32_t bits = type == CUDA_R_16BF ? (uint32_t)half << 16
                                        : (half & 0x8000U) << 16 | (half & 0x7fffU) << 13;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return type == CUDA_R_16BF ? value : ldexpf(value, 112);
}

static uint16_t narrow(float value, cudaDataType type)
{
    float size = ldexpf(fabsf(value), type == CUDA_R_16BF ? 0 : -112);
    int shift = type == CUDA_R_16BF ? 16 : 13;
    uint32_t bits = 0;
    memcpy(&bits, &size, sizeof bits);
    return (uint16_t)((bits + (1U << (shift - 1))) >> shift | (value < 0 ? 0x8000 : 0));
}

static uint64_t product_ns(unsigned number)
{
    if (fake_card_has("cold") && number < 60) {
        return PRODUCT_NS - (60 - number) * (uint64_t)PRODUCT_NS / 200;
    }
    if (fake_card_has("fading")) {
        return PRODUCT_NS + number * (uint64_t)PRODUCT_NS / 100;
    }
    return PRODUCT_NS;
}

int cublasGemmEx(handle *h, int op_a, int op_b, int m, int n, int k, const void *alpha,
                 const void *a, cudaDataType a_type, int a_stride, const void *b,
                 cudaDataType b_type, int b_stride, const void *beta, void *c, cudaDataType c_type,
                 int c_stride, int compute_type, int algorithm)
{
    uint64_t size = sizeof(uint16_t) * (uint64_t)n * (uint64_t)n;
    const uint16_t *left = fake_resolve((uintptr_t)a, size, false);
    const uint16_t *right = fake_resolve((uintptr_t)b, size, false);
    uint16_t *product = fake_resolve((uintptr_t)c, size, true);
    /* Every later product would be the same. */
    for (int at = 0; h->products == 0 && !fake_card_has("lazy") && at < n * n; at++) {
        float sum = at == 1000 && fake_card_has("one_wrong_element") ? 4 : 0;
        for (int i = 0; i < n; i++) {
            sum += widen(left[i * n + at % n], a_type) * widen(right[at / n * n + i], b_type);
        }
        product[at] = narrow(at == 1000 && fake_card_has("not_a_number") ? INFINITY : sum, c_type);
    }
    fake.clock_ns += product_ns(h->products++);
    return 0;
}
