# Embeds the kernels and tuning tables, under their paths in the repository.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     kernels/*.cl kernels/*.h kernels/*.cu kernels/*.cuh src/plan/tuning/tables/*.txt)
set(BLKSP_EMBEDDED_SOURCE ${PROJECT_BINARY_DIR}/embedded_files.c)
add_custom_command(
  OUTPUT ${BLKSP_EMBEDDED_SOURCE}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${kernel_files}" -DOUTPUT=${BLKSP_EMBEDDED_SOURCE}
          -P cmake/embed.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${kernel_files} cmake/embed.cmake
  COMMENT "Embedding kernel sources"
  VERBATIM)
