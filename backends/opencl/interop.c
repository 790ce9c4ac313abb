#include "backends/opencl/interop.h"

#include "backends/opencl/device.h"
#include "base/error.h"

static blksp_status query_queue(bsp_queue queue, uint32_t name, void *value, size_t size) {
    int32_t result = bsp_cl.GetCommandQueueInfo(queue, name, size, value, NULL);
    blksp_status status = bsp_cl_check(result, "GetCommandQueueInfo");
    if (result == BSP_CL_INVALID_COMMAND_QUEUE)
        return BSP_INVALID("queue is not a command queue: %s", blksp_last_error());
    return status;
}

static blksp_status query_memory(bsp_memory memory, uint32_t name, void *value, size_t size) {
    int32_t result = bsp_cl.GetMemObjectInfo(memory, name, size, value, NULL);
    blksp_status status = bsp_cl_check(result, "GetMemObjectInfo");
    if (result == BSP_CL_INVALID_MEM_OBJECT)
        return BSP_INVALID("memory is not a memory object: %s", blksp_last_error());
    return status;
}

static blksp_status find_owner(bsp_queue queue, bsp_opencl_device *out) {
    BSP_TRY(query_queue(queue, BSP_CL_QUEUE_DEVICE, &out->id, sizeof(cl_device_id)));
    return query_queue(queue, BSP_CL_QUEUE_CONTEXT, &out->context, sizeof(cl_context));
}

blksp_status bsp_opencl_locate_queue(bsp_queue queue, int *index, void **shared) {
    bsp_opencl_device owner;
    BSP_TRY(find_owner(queue, &owner));
    *index = bsp_opencl_device_index(owner.id);
    *shared = owner.context;
    if (*index < 0)
        return BSP_UNSUPPORTED("queue is on a sub-device or another device that is not listed, "
                               "but must be on one that blksp_device_get() gives");
    return BLKSP_OK;
}

blksp_status bsp_opencl_retain_queue(void *device, bsp_queue queue) {
    const bsp_opencl_device *self = device;
    bsp_opencl_device owner;
    BSP_TRY(find_owner(queue, &owner));
    if (owner.context != self->context || owner.id != self->id)
        return BSP_INVALID("queue belongs to another %s, but must share that of context",
                           owner.id != self->id ? "device" : "cl_context");
    uint64_t properties;
    BSP_TRY(query_queue(queue, BSP_CL_QUEUE_PROPERTIES, &properties, sizeof properties));
    if ((properties & BSP_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0)
        return BSP_INVALID("queue is out-of-order, but must be in-order");
    return BSP_CL(RetainCommandQueue, queue);
}

blksp_status bsp_opencl_retain_memory(void *device, bsp_memory memory, bsp_opencl_region *out) {
    const bsp_opencl_device *self = device;
    uint32_t type;
    BSP_TRY(query_memory(memory, BSP_CL_MEM_TYPE, &type, sizeof type));
    if (type != BSP_CL_MEM_OBJECT_BUFFER)
        return BSP_INVALID("memory has the type 0x%x, but must be a buffer object", (unsigned)type);
    cl_context context;
    BSP_TRY(query_memory(memory, BSP_CL_MEM_CONTEXT, &context, sizeof(cl_context)));
    if (context != self->context)
        return BSP_INVALID("memory belongs to another cl_context, but must share that of context");
    uint64_t flags;
    BSP_TRY(query_memory(memory, BSP_CL_MEM_FLAGS, &flags, sizeof flags));
    if ((flags & BSP_CL_MEM_WRITE_ONLY) != 0)
        return BSP_INVALID("memory is CL_MEM_WRITE_ONLY, but kernels may read their outputs too");
    out->is_read_only = (flags & BSP_CL_MEM_READ_ONLY) != 0;
    // Sub-buffers do not nest, so one step reaches the outermost buffer.
    cl_mem parent;
    BSP_TRY(query_memory(memory, BSP_CL_MEM_ASSOCIATED_MEMOBJECT, &parent, sizeof(cl_mem)));
    out->outermost = parent != NULL ? parent : memory;
    BSP_TRY(query_memory(memory, BSP_CL_MEM_OFFSET, &out->origin, sizeof out->origin));
    BSP_TRY(query_memory(memory, BSP_CL_MEM_SIZE, &out->bytes, sizeof out->bytes));
    return BSP_CL(RetainMemObject, memory);
}
