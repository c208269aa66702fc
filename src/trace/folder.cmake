# libtenon_trace.so goes into other people's programs, so it brings its own C++ library and shows them nothing of it.
add_library(tenon_trace_library SHARED src/trace/injection.cpp)
target_link_libraries(tenon_trace_library PRIVATE tenon_trace)
target_link_options(tenon_trace_library PRIVATE -static-libstdc++ -static-libgcc -s -Wl,-z,nodelete
                    -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/injection.map)
set_target_properties(tenon_trace_library PROPERTIES OUTPUT_NAME tenon_trace LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      TENON_STANDS_ALONE ON LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/injection.map)
install(TARGETS tenon_trace_library)
set_source_files_properties(src/trace/injection.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It is built twice.
