// Our declarations of OpenCL, against the Khronos headers.
#include "backends/opencl/api.h"
#include "declarations.h"

#if __has_include(<CL/cl_ext.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#endif

// The youngest name that the backend uses.
#ifdef CL_DEVICE_PCI_BUS_INFO_KHR

#define ASSERT_CL_SIGNATURE(result, name, ...) ASSERT_SIGNATURE(cl##name, result, __VA_ARGS__)

static void signatures_agree(void **state) {
    (void)state;
    BSP_CL_FUNCTIONS(ASSERT_CL_SIGNATURE)
}

static void constants_agree(void **state) {
    (void)state;
    BSP_CL_ERRORS(ASSERT_CONSTANT)
    BSP_CL_CONSTANTS(ASSERT_CONSTANT)
}

static void structs_agree(void **state) {
    (void)state;
    assert_int_equal(sizeof(bsp_cl_pci_bus_info), sizeof(cl_device_pci_bus_info_khr));
    ASSERT_SAME_PLACE(bsp_cl_pci_bus_info, domain, cl_device_pci_bus_info_khr, pci_domain);
    ASSERT_SAME_PLACE(bsp_cl_pci_bus_info, bus, cl_device_pci_bus_info_khr, pci_bus);
    ASSERT_SAME_PLACE(bsp_cl_pci_bus_info, device, cl_device_pci_bus_info_khr, pci_device);
    ASSERT_SAME_PLACE(bsp_cl_pci_bus_info, function, cl_device_pci_bus_info_khr, pci_function);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_agree),
        cmocka_unit_test(constants_agree),
        cmocka_unit_test(structs_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void) {
    print_message("Skipped: built without the OpenCL headers of 2021 or later\n");
    return EXIT_SKIPPED;
}

#endif
