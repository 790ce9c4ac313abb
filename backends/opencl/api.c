#include "backends/opencl/api.h"

#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

bsp_cl_api bsp_cl;

#define SYMBOL(result, name, ...) {"cl" #name, &bsp_cl.name},
#define NAME_CASE(name, value) \
    case value:                \
        return #name;

blksp_status bsp_cl_load(void) {
    static const bsp_symbol symbols[] = {BSP_CL_FUNCTIONS(SYMBOL)};
    // The OpenCL that the program already has comes first: the caller's queues belong to it, and
    // tools such as Oclgrind preload their own.
    if (bsp_library_bind(bsp_library_open(NULL), symbols, BSP_COUNT(symbols)) == NULL)
        return BLKSP_OK;
    void *library = bsp_library_open("libOpenCL.so.1");
    if (library == NULL)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE, "the OpenCL ICD loader is not installed (%s)",
                        bsp_library_problem());
    const char *missing = bsp_library_bind(library, symbols, BSP_COUNT(symbols));
    if (missing != NULL)
        return BSP_FAIL(BLKSP_ERROR_DRIVER, "libOpenCL.so.1 lacks %s; OpenCL 1.2 is needed",
                        missing);
    return BLKSP_OK;
}

static const char *error_name(int32_t result) {
    switch (result) {
        BSP_CL_ERRORS(NAME_CASE)
    default:
        return "an OpenCL error";
    }
}

blksp_status bsp_cl_status(int32_t error) {
    if (error == BSP_CL_MEM_OBJECT_ALLOCATION_FAILURE || error == BSP_CL_INVALID_BUFFER_SIZE)
        return BLKSP_ERROR_DEVICE_MEMORY;
    return error == BSP_CL_OUT_OF_HOST_MEMORY ? BLKSP_ERROR_HOST_MEMORY : BLKSP_ERROR_DRIVER;
}

blksp_status bsp_cl_check(int32_t result, const char *name) {
    if (result == BSP_CL_SUCCESS)
        return BLKSP_OK;
    bsp_set_error("cl%s failed with %s (%d)", name, error_name(result), (int)result);
    return bsp_cl_status(result);
}
