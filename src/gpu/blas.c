#include "gpu/blas.h"

#include "gpu/driver.h"

#include <library_types.h>
#include <pthread.h>

/* cuBLAS's header comes only in a package of 600 MB, so what we use of it is declared here. */
#define STATUS_ALLOC_FAILED 3
#define OP_N 0
#define COMPUTE_32F 68
#define GEMM_DEFAULT (-1)

typedef struct cublas_functions {
    int (*cublasCreate_v2)(blas **handle);
    int (*cublasDestroy_v2)(blas *handle);
    int (*cublasGetVersion_v2)(blas *handle, int *version);
    int (*cublasSetStream_v2)(blas *handle, void *stream);
    int (*cublasGemmEx)(blas *handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                        const void *a, cudaDataType a_type, int a_stride, const void *b,
                        cudaDataType b_type, int b_stride, const void *beta, void *c,
                        cudaDataType c_type, int c_stride, int compute_type, int algorithm);
} cublas_functions;

static cublas_functions cublas;
static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static tw_error load_outcome;

static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(cublas_functions, name, false)
    static const library_symbol symbols[] = {
        SYMBOL(cublasCreate_v2) SYMBOL(cublasDestroy_v2) SYMBOL(cublasGetVersion_v2)
            SYMBOL(cublasSetStream_v2) SYMBOL(cublasGemmEx)};
    tw_error cause;
    if (driver_load_library("libcublas", symbols, COUNT_OF(symbols), &cublas, &cause) != TW_OK) {
        error_set(&load_outcome, TW_UNSUPPORTED,
                  "there is no cuBLAS (%s); put the CUDA toolkit's lib64, or the nvidia/*/lib that "
                  "PyTorch installs, on LD_LIBRARY_PATH",
                  cause.message);
    }
}

static tw_status check(int result, const char *action, tw_error *error)
{
    if (result == STATUS_ALLOC_FAILED) {
        return fail(error, TW_NO_MEMORY, "cuBLAS cannot %s: out of GPU memory", action);
    }
    return result == 0 ? TW_OK
                       : fail(error, TW_GPU, "cuBLAS cannot %s (its status is %d)", action, result);
}

tw_status blas_open(void *stream, blas **opened, int *version, tw_error *error)
{
    blas *b = NULL;
    pthread_once(&load_once, load);
    if (load_outcome.status != TW_OK) {
        return error_copy(error, &load_outcome);
    }
    TRY(check(cublas.cublasCreate_v2(&b), "start", error));
    *opened = b;
    cublas.cublasGetVersion_v2(b, version);
    return check(cublas.cublasSetStream_v2(b, stream), "use a stream", error);
}

void blas_close(blas *b)
{
    if (b) {
        cublas.cublasDestroy_v2(b);
    }
}

tw_status blas_multiply(blas *b, bool bfloat, unsigned side, uint64_t left, uint64_t right,
                        uint64_t product, tw_error *error)
{
    static const float one = 1;
    static const float zero = 0;
    cudaDataType type = bfloat ? CUDA_R_16BF : CUDA_R_16F;
    int n = (int)side;
    /* cuBLAS is column-major, so the operands change places. */
    return check(cublas.cublasGemmEx(b, OP_N, OP_N, n, n, n, &one, pointer_to(right), type, n,
                                     pointer_to(left), type, n, &zero, pointer_to(product), type, n,
                                     COMPUTE_32F, GEMM_DEFAULT),
                 "multiply", error);
}
