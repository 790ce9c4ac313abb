# A few conformance cases under Oclgrind, which is thousands of times slower than a CPU runtime.
function(add_oclgrind_test name checks case)
  add_test(NAME oclgrind-${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${checks}
                                         $<TARGET_FILE:blksp-conformance> --filter ${case} ${ARGN})
  set_tests_properties(oclgrind-${name} PROPERTIES LABELS oclgrind SKIP_RETURN_CODE 77)
endfunction()

add_oclgrind_test(matmul all matmul/tiny --emulate nvidia --tier portable)
add_oclgrind_test(softmax all rows/softmax/random/f32-4/0)
add_oclgrind_test(transpose all rearrange/transpose/forward/f16-16/0)
add_oclgrind_test(block-mask all block_mask/random/f16-16/0)
add_oclgrind_test(to-dense all to_dense/random/f16-8/0)
add_oclgrind_test(select all select/tiny)

# These are too slow without optimisation, or crash the check of uninitialised values.
set(tiny_attention bf16-d32-b16-everything/tiny)
add_oclgrind_test(norm-backward races rows/layer_norm_backward/random/f32-4/1)
add_oclgrind_test(column-sums races linear/no-inputs)
add_oclgrind_test(experts races experts/layer/tiny --emulate none --once)
add_oclgrind_test(tile-sums races broadcast/add_backward/random/bf16-8)
add_oclgrind_test(attention races attention/forward/${tiny_attention} --tier portable)
add_oclgrind_test(bsr races matmul/bsr/vector-3/0 --emulate nvidia)
add_oclgrind_test(matrix-matmul races matmul/tiny --emulate intel16 --tier matrix)
set(narrow matmul/narrow/bf16-16-sn-dn-dn-aligned/small-1)
add_oclgrind_test(narrow races ${narrow} --emulate nvidia --tier portable)
add_oclgrind_test(matrix-narrow races ${narrow} --emulate nvidia --tier matrix)
add_oclgrind_test(matrix-forward races attention/forward/${tiny_attention} --emulate rdna3
                  --tier matrix)
add_oclgrind_test(matrix-backward races attention/backward/${tiny_attention} --emulate cdna
                  --tier matrix)
