/* A product takes 100 ms of the fake's clock, unless a trait says otherwise. */
#include "fake_gpu.h"

#include <library_types.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PRODUCT_NS 100000000

typedef struct handle {
    unsigned products;
    void *latest; /* product */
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
    for (int at = 0; h->latest != c && !fake_card_has("lazy") && at < n * n; at++) {
        float sum = at == 1000 && fake_card_has("one_wrong_element") ? 4 : 0;
        for (int i = 0; i < n; i++) {
            sum += widen(left[i * n + at % n], a_type) * widen(right[at / n * n + i], b_type);
        }
        product[at] = narrow(at == 1000 && fake_card_has("not_a_number") ? INFINITY : sum, c_type);
    }
    h->latest = c;
    /* Only a burn has so many products. The next one is right again. */
    if (h->products == 200 && fake_card_has("rare_flip")) {
        product[500] ^= 1;
        h->latest = NULL;
    }
    *fake_clock_ns() += product_ns(h->products++);
    return 0;
}

/* cuBLASLt, which has FP8 only with the trait "fp8". A layout holds the side of its matrix. */
#define LT(name, ...)                                                                              \
    int cublasLt##name(__VA_ARGS__);                                                               \
    int cublasLt##name(__VA_ARGS__)
#define LT_DESTROYS(name)                                                                          \
    LT(name, void *object)                                                                         \
    {                                                                                              \
        free(object);                                                                              \
        return 0;                                                                                  \
    }

static int create(uint64_t **object, uint64_t value)
{
    *object = malloc(sizeof **object);
    **object = value;
    return 0;
}

LT_DESTROYS(Destroy)
LT_DESTROYS(MatmulDescDestroy)
LT_DESTROYS(MatrixLayoutDestroy)
LT_DESTROYS(MatmulPreferenceDestroy)

LT(Create, uint64_t **products)
{
    return create(products, 0);
}

LT(MatmulDescCreate, uint64_t **operation, int compute_type, cudaDataType scale_type)
{
    return create(operation, 0);
}

LT(MatmulPreferenceCreate, uint64_t **preference)
{
    return create(preference, 0);
}

LT(MatrixLayoutCreate, uint64_t **layout, cudaDataType type, uint64_t rows, uint64_t columns,
   int64_t stride)
{
    return create(layout, rows);
}

LT(MatmulDescSetAttribute, void *operation, int name, const void *value, size_t size)
{
    return 0;
}

LT(MatmulPreferenceSetAttribute, void *preference, int name, const void *value, size_t size)
{
    return 0;
}

LT(MatmulAlgoGetHeuristic, void *products, void *operation, void *a, void *b, void *c, void *d,
   void *preference, int wanted, void *results, int *found)
{
    *found = fake_card_has("fp8");
    return 0;
}

/* E4M3 is the top of an FP16 with a smaller bias. */
static float widen_fp8(uint8_t bits)
{
    return 256 * widen((uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7), CUDA_R_16F);
}

/* Column-major, with the first operand transposed. */
LT(Matmul, uint64_t *products, void *operation, const void *alpha, const void *a,
   const uint64_t *side, const void *b, void *b_layout, const void *beta, const void *c,
   void *c_layout, void *d, void *d_layout, const void *algorithm, void *workspace,
   size_t workspace_bytes, void *stream)
{
    uint64_t n = *side;
    const uint8_t *first = fake_resolve((uintptr_t)a, n * n, false);
    const uint8_t *second = fake_resolve((uintptr_t)b, n * n, false);
    uint16_t *product = fake_resolve((uintptr_t)d, 2 * n * n, true);
    for (uint64_t at = 0; *products == 0 && !fake_card_has("fp8_idles") && at < n * n; at++) {
        float sum = 0;
        for (uint64_t i = 0; i < n; i++) {
            sum += widen_fp8(first[at % n * n + i]) * widen_fp8(second[at / n * n + i]);
        }
        product[at] = narrow(sum, CUDA_R_16BF);
    }
    ++*products;
    *fake_clock_ns() += PRODUCT_NS / 2;
    return fake_card_has("fp8_fails") ? 13 : 0;
}
