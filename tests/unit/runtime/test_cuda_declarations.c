// Our declarations of the CUDA driver API and NVRTC, against the toolkit's headers.
#include "backends/cuda/driver.h"
#include "backends/cuda/nvrtc.h"
#include "declarations.h"

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>
#elif __has_include("/usr/local/cuda/include/cuda.h") && \
                    __has_include("/usr/local/cuda/include/nvrtc.h")
#include "/usr/local/cuda/include/cuda.h"
#include "/usr/local/cuda/include/nvrtc.h"
#endif

#if CUDA_VERSION >= 12000

#define ASSERT_CU_SIGNATURE(name, suffix, ...) ASSERT_SIGNATURE(cu##name, unsigned, __VA_ARGS__)
#define ASSERT_NVRTC_SIGNATURE(result, name, ...) ASSERT_SIGNATURE(nvrtc##name, result, __VA_ARGS__)

static void signatures_agree(void **state) {
    (void)state;
    BSP_CU_FUNCTIONS(ASSERT_CU_SIGNATURE)
    BSP_CU_OPTIONAL_FUNCTIONS(ASSERT_CU_SIGNATURE)
    BSP_NVRTC_FUNCTIONS(ASSERT_NVRTC_SIGNATURE)
}

// Since 12.8 the header asks for a _v2, which earlier drivers lack; the first one is still
// exported.
#undef cuEventElapsedTime

#define QUOTE(symbol) #symbol
#define SYMBOL_OF(function) QUOTE(function)
#define ASSERT_SYMBOL(name, suffix, ...) \
    assert_string_equal("cu" #name suffix, SYMBOL_OF(cu##name));

static void symbols_have_the_headers_suffixes(void **state) {
    (void)state;
    BSP_CU_FUNCTIONS(ASSERT_SYMBOL)
    BSP_CU_OPTIONAL_FUNCTIONS(ASSERT_SYMBOL)
}

static void constants_agree(void **state) {
    (void)state;
    BSP_CU_CONSTANTS(ASSERT_CONSTANT)
    assert_int_equal(BSP_NVRTC_SUCCESS, NVRTC_SUCCESS);
    assert_int_equal(BSP_NVRTC_ERROR_OUT_OF_MEMORY, NVRTC_ERROR_OUT_OF_MEMORY);
}

static void structs_agree(void **state) {
    (void)state;
    assert_int_equal(sizeof(bsp_tensor_map), sizeof(CUtensorMap));
    assert_int_equal(sizeof(bsp_memory), sizeof(CUdeviceptr));
    assert_int_equal(sizeof(bsp_cu_pool_properties), sizeof(CUmemPoolProps));
    ASSERT_SAME_PLACE(bsp_cu_pool_properties, allocation_type, CUmemPoolProps, allocType);
    ASSERT_SAME_PLACE(bsp_cu_pool_properties, handle_types, CUmemPoolProps, handleTypes);
    ASSERT_SAME_PLACE(bsp_cu_pool_properties, location_type, CUmemPoolProps, location.type);
    ASSERT_SAME_PLACE(bsp_cu_pool_properties, location_id, CUmemPoolProps, location.id);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_agree),
        cmocka_unit_test(symbols_have_the_headers_suffixes),
        cmocka_unit_test(constants_agree),
        cmocka_unit_test(structs_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void) {
    print_message("Skipped: built without the headers of CUDA 12 or newer\n");
    return EXIT_SKIPPED;
}

#endif
