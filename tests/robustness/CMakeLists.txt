# The library's objects on simulated drivers: see simulation/simulation.h.
file(GLOB simulation_sources CONFIGURE_DEPENDS simulation/*.c)
add_library(simulation OBJECT ${simulation_sources} scene.c tour.c)
target_include_directories(simulation PUBLIC . ../unit/support)
target_include_directories(simulation SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})
target_link_libraries(simulation PUBLIC blksp_objects ${CMOCKA_LIBRARY})
foreach(function calloc realloc aligned_alloc free bsp_library_open bsp_library_open_beside
                 bsp_library_find_loaded bsp_library_bind bsp_library_path bsp_source_expand)
  target_link_options(simulation PUBLIC LINKER:--wrap=${function})
endforeach()

foreach(name amd drivers faults growth handles limits threads)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE simulation blksp_objects)
  add_test(NAME test_${name} COMMAND test_${name})
  set_tests_properties(test_${name} PROPERTIES LABELS robustness)
endforeach()
