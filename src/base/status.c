#include "blksp/status.h"

const char *blksp_status_name(blksp_status status) {
    switch (status) {
    case BLKSP_OK:
        return "ok";
    case BLKSP_ERROR_INVALID_ARGUMENT:
        return "invalid argument";
    case BLKSP_ERROR_UNSUPPORTED:
        return "unsupported";
    case BLKSP_ERROR_NO_DEVICE:
        return "no device";
    case BLKSP_ERROR_HOST_MEMORY:
        return "out of host memory";
    case BLKSP_ERROR_DEVICE_MEMORY:
        return "out of device memory";
    case BLKSP_ERROR_COMPILE:
        return "compilation failed";
    case BLKSP_ERROR_DRIVER:
        return "driver error";
    }
    return "unknown status";
}

const char *blksp_version(void) {
    return BLKSP_VERSION;
}
