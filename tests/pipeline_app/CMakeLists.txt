# Applications of the pipeline, which link no compiler. tests/cli/test_frames.py runs them.
add_executable(frame_tool frame_tool.cpp)
target_link_libraries(frame_tool PRIVATE tenon_pipeline)
target_link_options(frame_tool PRIVATE -static-libstdc++ -static-libgcc)

add_executable(pipeline_example example.cpp)
target_link_libraries(pipeline_example PRIVATE tenon_pipeline_shared)
set_target_properties(frame_tool pipeline_example PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
