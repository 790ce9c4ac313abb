#include "blksp/status.h"

#include "base/host.h"

const char *blksp_status_name(blksp_status status) {
    static const char *const names[] = {
        [BLKSP_OK] = "ok",
        [BLKSP_ERROR_INVALID_ARGUMENT] = "invalid argument",
        [BLKSP_ERROR_UNSUPPORTED] = "unsupported",
        [BLKSP_ERROR_NO_DEVICE] = "no device",
        [BLKSP_ERROR_HOST_MEMORY] = "out of host memory",
        [BLKSP_ERROR_DEVICE_MEMORY] = "out of device memory",
        [BLKSP_ERROR_COMPILE] = "compilation failed",
        [BLKSP_ERROR_DRIVER] = "driver error",
    };
    return (size_t)status < BSP_COUNT(names) ? names[status] : "unknown status";
}

const char *blksp_version(void) {
    return BLKSP_VERSION;
}
