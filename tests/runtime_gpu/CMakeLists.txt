# A program apart from test_runtime, because a process has either the real driver or the stand-in.
add_executable(test_runtime_gpu gpu_test.cpp ../runtime/context_test.cpp)
target_include_directories(test_runtime_gpu PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_runtime_gpu PRIVATE tenon_runtime tenon_jit GTest::gmock GTest::gtest_main)
target_compile_options(test_runtime_gpu PRIVATE -O0)
tenon_precompile(test_runtime_gpu test)
set_target_properties(test_runtime_gpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME runtime_gpu COMMAND test_runtime_gpu)
