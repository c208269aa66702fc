# libtenon_runtime.so, for applications: the objects that the program links, with only include/tenon exported.
add_library(tenon_runtime_shared SHARED $<TARGET_OBJECTS:tenon_runtime> $<TARGET_OBJECTS:tenon_engine>
            $<TARGET_OBJECTS:tenon_driver> $<TARGET_OBJECTS:tenon_base>)
target_include_directories(tenon_runtime_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tenon_runtime_shared PRIVATE tenon_options Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(tenon_runtime_shared PRIVATE -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(tenon_runtime_shared PROPERTIES OUTPUT_NAME tenon_runtime LINKER_LANGUAGE CXX
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
