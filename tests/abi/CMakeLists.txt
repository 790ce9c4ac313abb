add_test(NAME abi-exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh ${CMAKE_NM}
                                  $<TARGET_FILE:blksp> $<TARGET_FILE:blksp_static>)
add_test(NAME abi-compare COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare.sh ${CMAKE_C_COMPILER})
set_tests_properties(abi-exports abi-compare PROPERTIES LABELS abi SKIP_RETURN_CODE 77)
