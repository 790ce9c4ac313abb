#include "backends/cuda/driver.h"

#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

#define MIN_VERSION 12000

bsp_cu_api bsp_cu;

static struct {
    blksp_status status;
    char problem[400];
    int version;
} driver;

#define SYMBOL(name, suffix, ...) {"cu" #name suffix, &bsp_cu.name},

static void load(void) {
    static const bsp_symbol required[] = {BSP_CU_FUNCTIONS(SYMBOL)};
    static const bsp_symbol optional[] = {BSP_CU_OPTIONAL_FUNCTIONS(SYMBOL)};
    void *library = bsp_library_open("libcuda.so.1");
    if (library == NULL) {
        driver.status = BLKSP_ERROR_NO_DEVICE;
        bsp_format(driver.problem, sizeof driver.problem, "the NVIDIA driver is not installed (%s)",
                   bsp_library_problem());
        return;
    }
    const char *missing = bsp_library_bind(library, required, BSP_COUNT(required));
    (void)bsp_library_bind(library, optional, BSP_COUNT(optional));
    // The toolkit's stub library gives no version, and cuInit then says what it is.
    if (bsp_cu.DriverGetVersion != NULL)
        bsp_cu.DriverGetVersion(&driver.version);
    if (driver.version > 0 && driver.version < MIN_VERSION)
        bsp_format(driver.problem, sizeof driver.problem,
                   "the NVIDIA driver is too old: it runs CUDA %d.%d, but 12.0 is needed",
                   driver.version / 1000, driver.version % 1000 / 10);
    else if (missing != NULL)
        bsp_format(driver.problem, sizeof driver.problem, "libcuda.so.1 lacks %s", missing);
    driver.status = driver.problem[0] == '\0' ? BLKSP_OK : BLKSP_ERROR_DRIVER;
}

int bsp_cu_version(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return driver.version;
}

blksp_status bsp_cu_load(void) {
    (void)bsp_cu_version();
    return driver.status == BLKSP_OK ? BLKSP_OK : BSP_FAIL(driver.status, "%s", driver.problem);
}

void bsp_cu_report(unsigned result, const char *name) {
    const char *code = NULL;
    const char *meaning = NULL;
    bsp_cu.GetErrorName(result, &code);
    bsp_cu.GetErrorString(result, &meaning);
    if (result == BSP_CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        meaning = "the NVIDIA driver is older than NVRTC; update the driver";
    bsp_set_error("cu%s failed with %s (%u): %s", name, code != NULL ? code : "an error", result,
                  meaning != NULL ? meaning : "the driver gives no description");
}
