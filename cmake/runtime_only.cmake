# The rest of a build that has only the runtime library: its installation, its example and its tests.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})  # Where Windows looks for a program's DLLs.
install(TARGETS tenon_runtime_shared)
set(runtime_headers c_api.h common.h error.h runtime.h tensor.h)
list(TRANSFORM runtime_headers PREPEND include/tenon/)
install(FILES ${runtime_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tenon)

enable_language(C)
add_executable(run_engine examples/run_engine.c)
target_link_libraries(run_engine PRIVATE Tenon::runtime)

if(TENON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
