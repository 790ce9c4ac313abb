# Everything but main(), so that the tests can link it too.
file(GLOB bench_parts CONFIGURE_DEPENDS */*.c)
list(FILTER bench_parts EXCLUDE REGEX "/(numa_[a-z]+|clblast|cublas|cusparse|cusparse_bsr|nvidia)\\.c$")
add_library(blksp_bench_parts STATIC ${bench_parts} ../src/base/atomic_file.c)
target_include_directories(blksp_bench_parts PUBLIC . ..)
target_include_directories(blksp_bench_parts SYSTEM PUBLIC ${LibArchive_INCLUDE_DIRS}
                                                           ${JANSSON_INCLUDE_DIR})
target_compile_definitions(blksp_bench_parts PUBLIC _XOPEN_SOURCE=700)
target_link_libraries(blksp_bench_parts PUBLIC blksp blksp_reference ${LibArchive_LIBRARIES}
                                               ${JANSSON_LIBRARY} ZLIB::ZLIB ${system_libraries})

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

# A peer needs its library's headers here, and the library itself only at run time. `newest` is a
# function that old headers lack. Incomplete ones fail the check too, and must not stop the build.
function(add_peer library newest sources)
  string(TOUPPER ${library} upper)
  string(TOLOWER ${library} lower)
  foreach(header IN LISTS ARGN)
    string(MAKE_C_IDENTIFIER BLKSP_FOLDER_OF_${header} folder)
    find_path(${folder} ${header} HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
              PATH_SUFFIXES include)
    if(${folder})
      list(APPEND folders ${${folder}})
    endif()
  endforeach()
  set(CMAKE_REQUIRED_INCLUDES ${folders})
  set(CMAKE_REQUIRED_QUIET ON)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_symbol_exists(${newest} "${ARGN}" BLKSP_HAS_${upper})
  if(NOT BLKSP_USE_PEERS OR NOT BLKSP_HAS_${upper})
    unset(BLKSP_HAS_${upper} CACHE) # They may be installed later.
    message(STATUS "No ${ARGV3} with ${newest}(), or BLKSP_USE_PEERS is off: "
                   "blksp-bench will not time ${library}")
    target_compile_definitions(blksp_bench_parts PRIVATE ${upper}_CALLS=NULL)
    return()
  endif()
  target_include_directories(blksp_bench_parts SYSTEM PRIVATE ${folders})
  target_sources(blksp_bench_parts PRIVATE ${sources})
  target_compile_definitions(blksp_bench_parts PRIVATE ${upper}_CALLS=&${lower}_calls)
endfunction()
add_peer(cuBLAS cublasGetStatusString "peers/cublas.c;peers/nvidia.c" cublas_v2.h cuda.h)
add_peer(cuSPARSE cusparseCreateBlockedEll "peers/cusparse.c;peers/nvidia.c" cusparse.h cuda.h)
add_peer(cuSPARSE_BSR cusparseDbsrmm "peers/cusparse_bsr.c;peers/nvidia.c" cusparse.h cuda.h)
add_peer(CLBlast CLBlastSgemm peers/clblast.c clblast_c.h CL/opencl.h)

add_executable(blksp-bench main.c)
target_link_libraries(blksp-bench PRIVATE blksp_bench_parts)

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/bench ${PROJECT_BINARY_DIR}/tests/bench)
