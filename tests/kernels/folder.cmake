# The emulator gives kernels its own functions in place of the sanitizers' runtime, so it gets a program of its own.
set(host_sources ${sources})
list(FILTER host_sources INCLUDE REGEX "/kernels/(host/.*|random/.*|.*cases.cpp|rig.cpp)$")
list(FILTER host_sources EXCLUDE REGEX "/kernels/random/.*_test.cpp$")
list(FILTER sources EXCLUDE REGEX "/kernels/host/")
set_target_properties(test_kernels PROPERTIES SOURCES "${sources}")
target_compile_definitions(test_kernels PRIVATE TENON_NVIDIA_WHEELS="${TENON_SITE_PACKAGES}/nvidia")

add_executable(test_kernels_on_host ${host_sources})
target_include_directories(test_kernels_on_host PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(test_kernels_on_host PRIVATE -O0)
tenon_precompile(test_kernels_on_host test)
set_source_files_properties(kernels/host/host_kernels.cpp PROPERTIES COMPILE_DEFINITIONS
                            "TENON_CXX=\"${CMAKE_CXX_COMPILER}\";TENON_ROOT=\"${PROJECT_SOURCE_DIR}\"")
# Every access and instruction of a kernel goes through these.
set_source_files_properties(kernels/host/instructions.cpp kernels/host/memory.cpp kernels/host/threads.cpp PROPERTIES
                            COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(test_kernels_on_host PRIVATE tenon_compiler GTest::gmock GTest::gtest_main)
set_target_properties(test_kernels_on_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ENABLE_EXPORTS ON)
add_test(NAME kernels_on_host COMMAND test_kernels_on_host)
set_tests_properties(kernels kernels_on_host PROPERTIES COST 100)  # The longest start first.
