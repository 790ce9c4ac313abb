// Holding our declarations of a vendor's API against the vendor's headers.
#ifndef DECLARATIONS_H
#define DECLARATIONS_H

#include "runtime_testing.h"

#define ASSERT_CONSTANT(name, value) \
    _assert_int_equal((uint64_t)(name), (uint64_t)(value), #name, __LINE__);

#define ASSERT_SIGNATURE(function, result, ...)                                           \
    _assert_true(__builtin_types_compatible_p(__typeof__(function), result(__VA_ARGS__)), \
                 "the signature of " #function, __FILE__, __LINE__);

#define ASSERT_SAME_PLACE(ours, our_field, theirs, their_field) \
    assert_int_equal(offsetof(ours, our_field), offsetof(theirs, their_field))

#endif
