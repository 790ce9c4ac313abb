// Uses a pool of POOL_BYTES and nothing else, to learn whether the driver builds one that large.
//
// Options:
//   POOL_BYTES  Local memory of a work-group.
#include "kernels/common/dialect.h"

KERNEL(32) pool_probe(GLOBAL u32 *words) {
    LOCAL_POOL(pool, POOL_BYTES);
    pool[words[local_id()] % POOL_BYTES] = (u8)local_id();
    group_barrier();
    words[local_id()] = pool[words[local_id() + 32] % POOL_BYTES];
}
