# Kernels compiled as host code need the sanitizers' runtime in their process, where CUDA cannot start. So they get a
# program of their own.
set(host_sources ${sources})
list(FILTER host_sources INCLUDE REGEX "/kernels/(host/.*|.*cases.cpp|rig.cpp)$")
list(FILTER sources EXCLUDE REGEX "/kernels/host/")
set_target_properties(test_kernels PROPERTIES SOURCES "${sources}")

add_executable(test_kernels_on_host ${host_sources})
target_include_directories(test_kernels_on_host PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(test_kernels_on_host PRIVATE -O0)
tenon_precompile(test_kernels_on_host test)
set_source_files_properties(kernels/host/generic_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            "TENON_CXX=\"${CMAKE_CXX_COMPILER}\";TENON_ROOT=\"${PROJECT_SOURCE_DIR}\"")
target_link_options(test_kernels_on_host PRIVATE -fsanitize=address,undefined)
target_link_libraries(test_kernels_on_host PRIVATE tenon_compiler GTest::gtest_main)
set_target_properties(test_kernels_on_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME kernels_on_host COMMAND test_kernels_on_host)
