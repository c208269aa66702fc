tenon_system_library(zlib z)
target_link_libraries(tenon_io PRIVATE ${zlib})
# libtenon_trace.so takes these two, and must not get the libraries of the others with them.
set_source_files_properties(src/io/json.cpp src/io/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
