file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tenon ${sources})
target_link_libraries(tenon PRIVATE tenon_api tenon_doctor tenon_prune tenon_report tenon_trace tenon_trtexec)
target_link_libraries(tenon PRIVATE tenon_triton)
tenon_precompile(tenon source)
# One file that can be copied to a GPU host. glibc stays dynamic because the driver is opened at run time.
target_link_options(tenon PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(tenon PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Parsing arguments takes no time, and optimising CLI11 takes a long one.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_dependencies(tenon tenon_trace_library)
set(trace_library ${PROJECT_BINARY_DIR}/libtenon_trace.so)
set_source_files_properties(trace_library_bytes.cpp PROPERTIES OBJECT_DEPENDS ${trace_library}
                            COMPILE_DEFINITIONS TENON_TRACE_LIBRARY="${trace_library}")
