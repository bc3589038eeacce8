#include "gpu/blas_fp8.h"

#include "gpu/driver.h"

#include <library_types.h>
#include <pthread.h>
#include <stdlib.h>

/* As for cuBLAS, what we use of cuBLASLt's header is declared here. */
#define STATUS_ARCH_MISMATCH 8
#define STATUS_NOT_SUPPORTED 15
#define OP_T 1
#define COMPUTE_32F 68
#define DESC_TRANSA 3
#define PREFERENCE_MAX_WORKSPACE_BYTES 1

#define WORKSPACE_BYTES (32 * MIB)
#define SIDE_MULTIPLE 16

typedef struct heuristic {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
} heuristic;

typedef struct lt_functions {
    int (*cublasLtCreate)(void **handle);
    int (*cublasLtDestroy)(void *handle);
    int (*cublasLtMatmulDescCreate)(void **operation, int compute_type, cudaDataType scale_type);
    int (*cublasLtMatmulDescDestroy)(void *operation);
    int (*cublasLtMatmulDescSetAttribute)(void *operation, int name, const void *value,
                                          size_t size);
    int (*cublasLtMatrixLayoutCreate)(void **layout, cudaDataType type, uint64_t rows,
                                      uint64_t columns, int64_t stride);
    int (*cublasLtMatrixLayoutDestroy)(void *layout);
    int (*cublasLtMatmulPreferenceCreate)(void **preference);
    int (*cublasLtMatmulPreferenceDestroy)(void *preference);
    int (*cublasLtMatmulPreferenceSetAttribute)(void *preference, int name, const void *value,
                                                size_t size);
    int (*cublasLtMatmulAlgoGetHeuristic)(void *handle, void *operation, void *a, void *b, void *c,
                                          void *d, void *preference, int wanted, heuristic *results,
                                          int *found);
    int (*cublasLtMatmul)(void *handle, void *operation, const void *alpha, const void *a,
                          void *a_layout, const void *b, void *b_layout, const void *beta,
                          const void *c, void *c_layout, void *d, void *d_layout,
                          const void *algorithm, void *workspace, size_t workspace_bytes,
                          void *stream);
} lt_functions;

struct blas_fp8 {
    void *stream;
    void *handle, *operation, *operand, *product, *preference;
    uint64_t workspace;
    heuristic chosen;
};

static lt_functions lt;
static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static tw_error load_outcome;

#define LT_FUNCTIONS(X)                                                                            \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtMatmulDescCreate)                                                                    \
    X(cublasLtMatmulDescDestroy)                                                                   \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatrixLayoutCreate)                                                                  \
    X(cublasLtMatrixLayoutDestroy)                                                                 \
    X(cublasLtMatmulPreferenceCreate)                                                              \
    X(cublasLtMatmulPreferenceDestroy)                                                             \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmul)

static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(lt_functions, name, false)
    static const library_symbol symbols[] = {LT_FUNCTIONS(SYMBOL)};
    tw_error cause;
    /* cuBLAS links the cuBLASLt of its own version, so this finds that one. */
    if (driver_load_library("libcublas", symbols, COUNT_OF(symbols), &lt, &cause) != TW_OK) {
        error_set(&load_outcome, TW_UNSUPPORTED, "there is no cuBLASLt (%s)", cause.message);
    }
}

static tw_status check(int result, const char *action, tw_error *error)
{
    if (result == STATUS_NOT_SUPPORTED || result == STATUS_ARCH_MISMATCH) {
        return fail(error, TW_UNSUPPORTED, "cuBLASLt has no FP8 for this GPU");
    }
    return result == 0
               ? TW_OK
               : fail(error, TW_GPU, "cuBLASLt cannot %s (its status is %d)", action, result);
}

static tw_status plan(blas_fp8 *b, unsigned side, tw_error *error)
{
    const char *action = "plan an FP8 product";
    int found = 0;
    TRY(check(lt.cublasLtCreate(&b->handle), "start", error));
    TRY(check(lt.cublasLtMatmulDescCreate(&b->operation, COMPUTE_32F, CUDA_R_32F), action, error));
    TRY(check(lt.cublasLtMatmulDescSetAttribute(b->operation, DESC_TRANSA, &(int32_t){OP_T},
                                                sizeof(int32_t)),
              action, error));
    TRY(check(lt.cublasLtMatrixLayoutCreate(&b->operand, CUDA_R_8F_E4M3, side, side, side), action,
              error));
    TRY(check(lt.cublasLtMatrixLayoutCreate(&b->product, CUDA_R_16BF, side, side, side), action,
              error));
    TRY(check(lt.cublasLtMatmulPreferenceCreate(&b->preference), action, error));
    TRY(check(lt.cublasLtMatmulPreferenceSetAttribute(b->preference, PREFERENCE_MAX_WORKSPACE_BYTES,
                                                      &(uint64_t){WORKSPACE_BYTES},
                                                      sizeof(uint64_t)),
              action, error));
    TRY(check(lt.cublasLtMatmulAlgoGetHeuristic(b->handle, b->operation, b->operand, b->operand,
                                                b->product, b->product, b->preference, 1,
                                                &b->chosen, &found),
              action, error));
    TRY(check(found > 0 ? 0 : STATUS_NOT_SUPPORTED, action, error));
    return gpu_allocate(WORKSPACE_BYTES, &b->workspace, error);
}

tw_status blas_fp8_open(unsigned side, void *stream, blas_fp8 **opened, tw_error *error)
{
    pthread_once(&load_once, load);
    if (load_outcome.status != TW_OK) {
        return error_copy(error, &load_outcome);
    }
    if (side % SIDE_MULTIPLE != 0) {
        return fail(error, TW_UNSUPPORTED, "--size is no multiple of %d", SIDE_MULTIPLE);
    }
    blas_fp8 *b = *opened = calloc(1, sizeof *b);
    if (!b) {
        return fail_memory(error);
    }
    b->stream = stream;
    return plan(b, side, error);
}

static void destroy(int (*function)(void *), void *object)
{
    if (object) {
        function(object);
    }
}

void blas_fp8_close(blas_fp8 *b)
{
    if (b) {
        gpu_free(b->workspace);
        destroy(lt.cublasLtMatmulPreferenceDestroy, b->preference);
        destroy(lt.cublasLtMatrixLayoutDestroy, b->product);
        destroy(lt.cublasLtMatrixLayoutDestroy, b->operand);
        destroy(lt.cublasLtMatmulDescDestroy, b->operation);
        destroy(lt.cublasLtDestroy, b->handle);
        free(b);
    }
}

tw_status blas_fp8_multiply(blas_fp8 *b, uint64_t left, uint64_t right, uint64_t product,
                            tw_error *error)
{
    static const float one = 1;
    static const float zero = 0;
    /* cuBLASLt is column-major, and takes FP8 only with its first operand transposed. */
    return check(lt.cublasLtMatmul(b->handle, b->operation, &one, pointer_to(right), b->operand,
                                   pointer_to(left), b->operand, &zero, pointer_to(product),
                                   b->product, pointer_to(product), b->product, b->chosen.algorithm,
                                   pointer_to(b->workspace), WORKSPACE_BYTES, b->stream),
                 "multiply", error);
}
