// Sets a range of bytes, which need not be aligned. A thread takes 16 bytes of aligned memory.
//
// Options:
//   THREADS  Threads in a work-group.
#include "kernels/common/dialect.h"

KERNEL(THREADS)
fill(GLOBAL u8 *memory, i64 first, i64 end, u32 word) {
    i64 at = (first & ~(i64)15) + ((i64)group_id() * THREADS + local_id()) * 16;
    if (at >= first && at + 16 <= end) {
        *(GLOBAL uint4 *)(memory + at) = make_uint4(word, word, word, word);
        return;
    }
    for (i64 i = max(at, first); i < min(at + 16, end); i++)
        memory[i] = (u8)word;
}
