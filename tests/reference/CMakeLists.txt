# The one oracle. The conformance suite computes whole results with it, and blksp-bench samples.
file(GLOB reference_sources CONFIGURE_DEPENDS *.c)
add_library(blksp_reference STATIC ${reference_sources})
target_include_directories(blksp_reference PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(blksp_reference PUBLIC m)
