# The program that compiles for NvrtcPool, which the library carries inside it.
set(worker_main ${PROJECT_SOURCE_DIR}/src/jit/worker_main.cpp)
get_target_property(library_sources tenon_jit SOURCES)
list(REMOVE_ITEM library_sources ${worker_main})
set_target_properties(tenon_jit PROPERTIES SOURCES "${library_sources}")

add_executable(tenon_nvrtc_worker ${worker_main} src/jit/messages.cpp src/jit/nvrtc.cpp)
target_link_libraries(tenon_nvrtc_worker PRIVATE tenon_base)
target_link_options(tenon_nvrtc_worker PRIVATE -static-libstdc++ -static-libgcc -s)
set_source_files_properties(src/jit/messages.cpp src/jit/nvrtc.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set(worker ${PROJECT_BINARY_DIR}/generated/tenon_nvrtc_worker)
set_target_properties(tenon_nvrtc_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
add_dependencies(tenon_jit tenon_nvrtc_worker)
set_source_files_properties(src/jit/worker_bytes.cpp PROPERTIES OBJECT_DEPENDS ${worker}
                            COMPILE_DEFINITIONS TENON_NVRTC_WORKER="${worker}" SKIP_PRECOMPILE_HEADERS ON)
