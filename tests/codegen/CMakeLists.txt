# The OpenCL kernels under the vendors' compilers. Exit status 77 is a skip.
add_executable(write_kernels write_kernels.c)
target_include_directories(write_kernels PRIVATE ../unit/support)
target_include_directories(write_kernels SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
target_link_libraries(write_kernels PRIVATE blksp_objects ${CMOCKA_LIBRARY})

find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
foreach(target gfx90a gfx942 gfx1100 gfx1201 tgllp dg2 pvc sm_90)
  if(Python3_FOUND)
    add_test(NAME codegen-${target}
             COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py
                     $<TARGET_FILE:write_kernels> ${target})
  else()
    add_test(NAME codegen-${target} COMMAND sh -c "echo 'Skipped: no Python' && exit 77")
  endif()
  set_tests_properties(codegen-${target} PROPERTIES LABELS codegen SKIP_RETURN_CODE 77)
endforeach()
