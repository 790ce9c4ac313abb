add_library(faulty_library MODULE faulty_library.c)
target_include_directories(faulty_library PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(faulty_library PRIVATE ${CMAKE_DL_LIBS})
add_test(NAME conformance-tier-faults
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh $<TARGET_FILE:blksp-conformance>
                 $<TARGET_FILE:faulty_library>)
set_tests_properties(conformance-tier-faults PROPERTIES LABELS conformance SKIP_RETURN_CODE 77)
