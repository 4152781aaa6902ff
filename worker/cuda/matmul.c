/* cuBLASLt is column-major, where our [rows][n] is an n by rows matrix. So the product is
 *
 *   Y (outputs by rows) = transpose(W (inputs by outputs)) X (inputs by rows)
 *
 * and the bias epilogue, which adds one value to each row of Y, adds one to each output. */
#include "worker/cuda/matmul.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <stdlib.h>

#define QUOTE(text) #text
#define LIBRARY_NAME(major) "libcublasLt.so." QUOTE(major)

/* What NVIDIA recommends for Hopper; older cards need less. */
constexpr size_t WORKSPACE_BYTES = 32 * MIB;

#define EACH_FUNCTION(X)                                                                           \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(GetStatusString)                                                                             \
    X(Matmul)                                                                                      \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(MatmulDescCreate)                                                                            \
    X(MatmulDescDestroy)                                                                           \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatmulPreferenceCreate)                                                                      \
    X(MatmulPreferenceDestroy)                                                                     \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatrixLayoutCreate)                                                                          \
    X(MatrixLayoutDestroy)

#define DECLARE(name) typeof(cublasLt##name) *(name);
static struct {
    EACH_FUNCTION(DECLARE)
} lt;

struct matmul {
    cublasLtHandle_t handle;
    cublasLtMatmulPreference_t preference;
    cudaStream_t stream;
    void *workspace;
};

struct product {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t w, x, y;
};

int matmul_load(struct error *error)
{
    void *library = dlopen(LIBRARY_NAME(CUBLAS_VER_MAJOR), RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(error, "cannot load cuBLASLt: %s", dlerror());
#define RESOLVE(name)                                                                              \
    lt.name = dlsym(library, "cublasLt" #name);                                                    \
    if (!lt.name)                                                                                  \
        return error_set(error, "cannot load cuBLASLt: %s", dlerror());
    EACH_FUNCTION(RESOLVE)
    return 0;
}

static cublasStatus_t set_up(struct matmul *matmul)
{
    const uint64_t workspace_bytes = WORKSPACE_BYTES;
    /* The other schemes add up the parts of a split product in bf16. */
    const uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    cublasStatus_t status = lt.Create(&matmul->handle);
    if (!status)
        status = lt.MatmulPreferenceCreate(&matmul->preference);
    if (!status)
        status = lt.MatmulPreferenceSetAttribute(matmul->preference,
                                                 CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                 &workspace_bytes, sizeof workspace_bytes);
    if (!status)
        status = lt.MatmulPreferenceSetAttribute(matmul->preference,
                                                 CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                 &reduction, sizeof reduction);
    return status;
}

struct matmul *matmul_new(cudaStream_t stream, struct memory *memory, struct error *error)
{
    void *workspace;
    if (memory_take_device(memory, &workspace, WORKSPACE_BYTES, "cuBLASLt's workspace", error))
        return nullptr;
    struct matmul *matmul = malloc(sizeof *matmul);
    if (!matmul) {
        error_set(error, "out of memory");
        return nullptr;
    }
    *matmul = (struct matmul){.stream = stream, .workspace = workspace};
    cublasStatus_t status = set_up(matmul);
    if (!status)
        return matmul;
    error_set(error, "starting cuBLASLt: %s", lt.GetStatusString(status));
    matmul_free(matmul);
    return nullptr;
}

void matmul_free(struct matmul *matmul)
{
    if (!matmul)
        return;
    if (matmul->preference)
        lt.MatmulPreferenceDestroy(matmul->preference);
    if (matmul->handle)
        lt.Destroy(matmul->handle);
    free(matmul);
}

static cublasStatus_t describe(struct product *product, const struct matmul_linear *linear,
                               cudaDataType y_type, uint32_t rows)
{
    const int32_t transpose = CUBLAS_OP_T;
    const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    const uint32_t inputs = linear->inputs, outputs = linear->outputs;
    cublasStatus_t status =
        lt.MatmulDescCreate(&product->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (!status)
        status = lt.MatmulDescSetAttribute(product->operation, CUBLASLT_MATMUL_DESC_TRANSA,
                                           &transpose, sizeof transpose);
    if (!status && linear->bias)
        status = lt.MatmulDescSetAttribute(product->operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                                           &epilogue, sizeof epilogue);
    if (!status && linear->bias)
        status = lt.MatmulDescSetAttribute(product->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                           &linear->bias, sizeof linear->bias);
    if (!status)
        status = lt.MatrixLayoutCreate(&product->w, CUDA_R_16BF, inputs, outputs, inputs);
    if (!status)
        status = lt.MatrixLayoutCreate(&product->x, CUDA_R_16BF, inputs, rows, inputs);
    if (!status)
        status = lt.MatrixLayoutCreate(&product->y, y_type, outputs, rows, outputs);
    return status;
}

static void forget(struct product *product)
{
    const cublasLtMatrixLayout_t layouts[] = {product->w, product->x, product->y};
    for (size_t i = 0; i < COUNT(layouts); i++)
        if (layouts[i])
            lt.MatrixLayoutDestroy(layouts[i]);
    if (product->operation)
        lt.MatmulDescDestroy(product->operation);
}

/* The library caches its choices, so asking each time is cheap. With beta 0, y is not read. */
static cublasStatus_t enqueue(struct matmul *matmul, const struct product *product, const void *w,
                              const void *x, void *y)
{
    const float alpha = 1, beta = 0;
    cublasLtMatmulHeuristicResult_t choice;
    int found = 0;
    cublasStatus_t status =
        lt.MatmulAlgoGetHeuristic(matmul->handle, product->operation, product->w, product->x,
                                  product->y, product->y, matmul->preference, 1, &choice, &found);
    if (status)
        return status;
    if (!found)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return lt.Matmul(matmul->handle, product->operation, &alpha, w, product->w, x, product->x,
                     &beta, y, product->y, y, product->y, &choice.algo, matmul->workspace,
                     WORKSPACE_BYTES, matmul->stream);
}

int matmul_apply(struct matmul *matmul, const struct matmul_linear *linear, const void *x, void *y,
                 enum matmul_output output, uint32_t rows, struct error *error)
{
    struct product product = {};
    cublasStatus_t status =
        describe(&product, linear, output == MATMUL_F32 ? CUDA_R_32F : CUDA_R_16BF, rows);
    if (!status)
        status = enqueue(matmul, &product, linear->weight, x, y);
    forget(&product);
    if (status)
        return error_set(error, "multiplying %u rows by a %u x %u matrix: %s", rows, linear->inputs,
                         linear->outputs, lt.GetStatusString(status));
    return 0;
}
