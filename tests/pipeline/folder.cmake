target_link_libraries(test_pipeline PRIVATE tenon_stand_in_driver)

# The tests of the threads again, with them and the sources that threads share under ThreadSanitizer.
if(NOT TENON_FUZZ AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(shared host_runner pinned_arena pipeline pixel_pool process batcher)
  list(TRANSFORM shared REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/pipeline/\\0.cpp")
  # The linker can only leave out the library's own copies of these if they share an object file with nothing else.
  set_source_files_properties(${shared} TARGET_DIRECTORY tenon_pipeline PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  add_executable(test_pipeline_tsan ${CMAKE_CURRENT_LIST_DIR}/threads_test.cpp ${shared})
  target_include_directories(test_pipeline_tsan PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(test_pipeline_tsan PRIVATE tenon_pipeline GTest::gmock GTest::gtest_main)
  target_compile_options(test_pipeline_tsan PRIVATE -fsanitize=thread -O0 -g1)
  target_link_options(test_pipeline_tsan PRIVATE -fsanitize=thread)
  set_target_properties(test_pipeline_tsan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # Before g++ 14 the sanitizer cannot start where addresses are as random as in recent kernels.
  execute_process(COMMAND setarch -R true RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
  if(refused EQUAL 0)
    add_test(NAME pipeline_tsan COMMAND setarch -R $<TARGET_FILE:test_pipeline_tsan>)
  else()
    add_test(NAME pipeline_tsan COMMAND test_pipeline_tsan)
  endif()
endif()
