# Exit status 77 is a skip: no suitable device.
function(add_bench_test name)
  add_test(NAME bench_${name} COMMAND ${ARGN})
  set_tests_properties(bench_${name} PROPERTIES LABELS bench SKIP_RETURN_CODE 77)
endfunction()

foreach(part usage run attention experts selections files sweep tune report record)
  add_bench_test(command_${part} sh ${CMAKE_CURRENT_SOURCE_DIR}/command_line.sh
                 $<TARGET_FILE:blksp-bench> ${part})
endforeach()

if(NOT BLKSP_BUILD_TESTS)
  return()
endif()

add_library(faulty_driver MODULE faulty_driver.c)
target_include_directories(faulty_driver PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(faulty_driver PRIVATE ${CMAKE_DL_LIBS})
add_bench_test(command_faults sh ${CMAKE_CURRENT_SOURCE_DIR}/command_line.sh
               $<TARGET_FILE:blksp-bench> faults $<TARGET_FILE:faulty_driver>)

# The unit tests stop the configuration with advice if cmocka is missing.
find_library(CMOCKA_LIBRARY cmocka)
find_path(CMOCKA_INCLUDE_DIR cmocka.h)
foreach(name attention_check check patterns readers save search sweep)
  add_executable(test_bench_${name} test_${name}.c)
  target_include_directories(test_bench_${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
  target_link_libraries(test_bench_${name} PRIVATE blksp_bench_parts ${CMOCKA_LIBRARY})
  add_bench_test(${name} test_bench_${name})
endforeach()
