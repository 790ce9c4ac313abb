# Each example is a program, and a test that runs it.
file(GLOB example_sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS example_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example-${name} ${source})
  target_link_libraries(example-${name} PRIVATE blksp::blksp m)
  add_test(NAME example-${name} COMMAND example-${name})
  set_tests_properties(example-${name} PROPERTIES LABELS example)
endforeach()
set_tests_properties(example-matmul PROPERTIES PASS_REGULAR_EXPRESSION ": 20 3\n")
set_tests_properties(example-attention PROPERTIES PASS_REGULAR_EXPRESSION
                                                  "^mean position 650.2, of 192 keys\n")
set_tests_properties(example-alibi PROPERTIES PASS_REGULAR_EXPRESSION "^query 300 gives 299.0\n")

# With the static runtime, the program also starts where there is no CUDA.
find_package(CUDAToolkit 11.4 QUIET)
if(TARGET CUDA::cudart_static)
  target_compile_definitions(example-decode PRIVATE WITH_CUDA)
  target_link_libraries(example-decode PRIVATE CUDA::cudart_static)
else()
  message(STATUS "No CUDA Toolkit: example-decode will capture no graph")
endif()

function(add_quotation_test name page source)
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/${page}
                   -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/${source}
                   -P ${PROJECT_SOURCE_DIR}/cmake/check_quoted.cmake)
endfunction()
add_quotation_test(example-in-readme README.md matmul.c)
add_quotation_test(example-in-attention-page docs/attention.md attention.c)
add_quotation_test(example-in-flex-page docs/flex-attention.md alibi.c)
