# Every installed path is relative, so that the prefix can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/blksp)

install(TARGETS blksp blksp_static EXPORT blksp)
install(DIRECTORY include/blksp TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/blksp)

install(EXPORT blksp NAMESPACE blksp:: FILE blksp-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(blksp-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/blksp-config.cmake ${PROJECT_BINARY_DIR}/blksp-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/blksp.pc.in blksp.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/blksp.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

file(RELATIVE_PATH libraries_from_tools ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(tool blksp-bench blksp-conformance)
  if(TARGET ${tool})
    set_property(TARGET ${tool} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${libraries_from_tools}")
    install(TARGETS ${tool})
  endif()
endforeach()
