# Everything but main(), so that the tests can link it too.
file(GLOB bench_parts CONFIGURE_DEPENDS */*.c)
list(FILTER bench_parts EXCLUDE REGEX "/numa_[a-z]+.c$")
add_library(blksp_bench_parts STATIC ${bench_parts})
target_include_directories(blksp_bench_parts PUBLIC .)
target_compile_definitions(blksp_bench_parts PUBLIC _XOPEN_SOURCE=700)
target_link_libraries(blksp_bench_parts PUBLIC blksp Threads::Threads ${CMAKE_DL_LIBS} m)

find_path(HWLOC_INCLUDE_DIR hwloc.h)
find_library(HWLOC_LIBRARY hwloc)
if(BLKSP_USE_HWLOC AND HWLOC_INCLUDE_DIR AND HWLOC_LIBRARY)
  target_sources(blksp_bench_parts PRIVATE measure/numa_hwloc.c)
  target_include_directories(blksp_bench_parts SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
  target_link_libraries(blksp_bench_parts PRIVATE ${HWLOC_LIBRARY})
else()
  message(STATUS "No hwloc: blksp-bench will not report NUMA nodes or bind its thread")
  target_sources(blksp_bench_parts PRIVATE measure/numa_absent.c)
endif()

add_executable(blksp-bench main.c)
target_link_libraries(blksp-bench PRIVATE blksp_bench_parts)

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/bench ${PROJECT_BINARY_DIR}/tests/bench)
