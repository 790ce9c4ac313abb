// CLBlast, whose cache keeps each cl_context that it has served. For one thread alone.
#include "backends/opencl/clblast.h"
#include "simulation/driver.h"

#include <string.h>

enum {
    BSP_CLBLAST_CONSTANTS(BSP_CL_ENUMERATOR) UNKNOWN_ERROR = -2040,
    MOST_CONTEXTS = 8
};

static void *cached_contexts[MOST_CONTEXTS];
static int cached_count;
static int64_t products;

int64_t clblast_products(void) {
    return products;
}

static int compile_kernels(void *context) {
    MAY_FAIL_WITH(BSP_CL_MEM_OBJECT_ALLOCATION_FAILURE, BSP_CL_BUILD_PROGRAM_FAILURE);
    for (int i = 0; i < cached_count; i++)
        if (cached_contexts[i] == context)
            return 0;
    RULE(cached_count < MOST_CONTEXTS);
    retain_object(context, CONTEXT);
    cached_contexts[cached_count++] = context;
    return 0;
}

static int ClearCache(void) {
    while (cached_count > 0)
        release_object(cached_contexts[--cached_count], CONTEXT);
    return 0;
}

typedef struct matrix {
    cl_mem memory;
    size_t offset, leading, rows, columns;
    unsigned transposition;
} matrix;

static void check_matrix(const matrix *x, unsigned layout, size_t element_bytes, void *context) {
    RULE(layout == BSP_CLBlastLayoutRowMajor || layout == BSP_CLBlastLayoutColMajor);
    RULE(x->transposition == BSP_CLBlastTransposeNo || x->transposition == BSP_CLBlastTransposeYes);
    bool by_rows =
        (layout == BSP_CLBlastLayoutRowMajor) == (x->transposition == BSP_CLBlastTransposeNo);
    size_t lines = by_rows ? x->rows : x->columns, length = by_rows ? x->columns : x->rows;
    RULE(lines > 0 && length > 0 && x->leading >= length);
    RULE(find_object(x->memory, MEMORY)->parent == context);
    check_range(x->memory, x->offset * element_bytes,
                ((lines - 1) * x->leading + length) * element_bytes);
}

static int gemm(unsigned layout, const matrix matrices[3], size_t element_bytes,
                cl_command_queue queue) {
    void *context = find_object(queue, QUEUE)->parent;
    for (int i = 0; i < 3; i++)
        check_matrix(&matrices[i], layout, element_bytes, context);
    if (fault_strikes(HOST_MEMORY_FAULT, __func__))
        return BSP_CL_OUT_OF_HOST_MEMORY;
    int result = compile_kernels(context);
    if (result != 0)
        return result;
    MAY_FAIL_WITH(BSP_CL_MEM_OBJECT_ALLOCATION_FAILURE, UNKNOWN_ERROR);
    count_command(queue);
    products++;
    return 0;
}

#define MATRIX(x) cl_mem x, size_t x##_offset, size_t x##_leading
#define GEMM(function, scalar)                                                                 \
    static int function(unsigned layout, unsigned a_form, unsigned b_form, size_t m, size_t n, \
                        size_t k, scalar alpha, MATRIX(a), MATRIX(b), scalar beta, MATRIX(c),  \
                        cl_command_queue *queue, cl_event *event) {                            \
        (void)alpha, (void)beta;                                                               \
        RULE(event == NULL);                                                                   \
        const matrix matrices[] = {{a, a_offset, a_leading, m, k, a_form},                     \
                                   {b, b_offset, b_leading, k, n, b_form},                     \
                                   {c, c_offset, c_leading, m, n, BSP_CLBlastTransposeNo}};    \
        return gemm(layout, matrices, sizeof(scalar), *queue);                                 \
    }

GEMM(Sgemm, float)
GEMM(Dgemm, double)

#define MATCH(result, function, ...) OFFER(result, "CLBlast" #function, function, __VA_ARGS__)

simulated_function *find_in_clblast(const char *name) {
    BSP_CLBLAST_FUNCTIONS(MATCH)
    return NULL;
}
