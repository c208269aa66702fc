# The few names of POSIX that the runtime's tests and the stand-in driver use.
add_library(tenon_posix_names STATIC posix_names.cpp)
target_include_directories(tenon_posix_names PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(tenon_posix_names PUBLIC -include ${CMAKE_CURRENT_SOURCE_DIR}/dlfcn.h)

add_executable(test_windows files_test.cpp ../base/open_file_test.cpp)
target_include_directories(test_windows PRIVATE ..)
target_link_libraries(test_windows PRIVATE tenon_base tenon_posix_names GTest::gmock GTest::gtest_main)
target_compile_options(test_windows PRIVATE -O0)
add_test(NAME windows COMMAND test_windows)
