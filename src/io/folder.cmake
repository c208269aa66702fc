foreach(name minizip z utf8proc)
  tenon_system_library(library ${name})
  target_link_libraries(tenon_io PRIVATE ${library})
endforeach()
target_include_directories(tenon_io SYSTEM PRIVATE ${TENON_FOUND_utf8_h})
# libtenon_trace.so takes these two, and must not get the libraries of the others with them.
set_source_files_properties(src/io/json.cpp src/io/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
