cmake_minimum_required(VERSION 3.16)
project(blksp VERSION 0.2.0 LANGUAGES C)

# Within another project, only the libraries are built unless it asks for more.
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" stands_alone)
option(BLKSP_BUILD_TOOLS "Build blksp-bench, blksp-conformance and the examples" ${stands_alone})
option(BLKSP_BUILD_TESTS "Build the unit tests, which need cmocka" ${stands_alone})
option(BLKSP_INSTALL "Add the rules for cmake --install" ${stands_alone})
option(BLKSP_USE_HWLOC "Use NUMA nodes, if hwloc is installed" ON)
option(BLKSP_USE_PEERS "Time cuBLAS, cuSPARSE and CLBlast, if their headers are installed" ON)
option(BLKSP_WERROR "Treat warnings as errors" OFF)

if(stands_alone AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_definitions(_POSIX_C_SOURCE=200809L)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes $<$<BOOL:${BLKSP_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
include(GNUInstallDirs)
include(cmake/kernels.cmake)
set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} m)

# The unit tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c backends/*.c)
add_library(blksp_objects OBJECT ${library_sources} ${BLKSP_EMBEDDED_SOURCE})
set_target_properties(blksp_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               C_VISIBILITY_PRESET hidden)
# The static library is made by objcopy, which cannot hide the symbols of intermediate code.
target_compile_options(blksp_objects PRIVATE -fno-lto)
target_include_directories(blksp_objects PUBLIC include src .)
target_compile_definitions(blksp_objects PUBLIC $<$<NOT:$<BOOL:${BLKSP_USE_HWLOC}>>:BSP_WITHOUT_HWLOC>)
target_link_libraries(blksp_objects PUBLIC ${system_libraries})

add_library(blksp SHARED)
add_library(blksp::blksp ALIAS blksp)
target_link_libraries(blksp PRIVATE $<BUILD_INTERFACE:blksp_objects>)
# Open devices last as long as the process, so dlclose() must not make the library forget them.
target_link_options(blksp PRIVATE LINKER:-z,nodelete)
# Structs may grow from one minor release to the next, so each has its own soname.
set_target_properties(blksp PROPERTIES VERSION ${PROJECT_VERSION}
                                       SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# One object whose hidden symbols are local, so that they cannot clash with a program's own.
add_custom_command(
  OUTPUT blksp.o
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o blksp.o $<TARGET_OBJECTS:blksp_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden blksp.o
  DEPENDS blksp_objects $<TARGET_OBJECTS:blksp_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(blksp_static STATIC ${PROJECT_BINARY_DIR}/blksp.o)
add_library(blksp::static ALIAS blksp_static)
target_link_libraries(blksp_static PRIVATE ${system_libraries})
set_target_properties(blksp_static PROPERTIES OUTPUT_NAME blksp EXPORT_NAME static LINKER_LANGUAGE C
                                              ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

foreach(library blksp blksp_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

enable_testing()
add_subdirectory(python)
if(BLKSP_BUILD_TOOLS)
  include(cmake/tools.cmake)
endif()
if(BLKSP_BUILD_TESTS)
  add_subdirectory(tests/abi)
  add_subdirectory(tests/unit)
  add_subdirectory(tests/codegen)
  add_subdirectory(tests/robustness)
  add_subdirectory(tests/fuzz)
endif()
if(BLKSP_INSTALL)
  include(cmake/install.cmake)
endif()
