target_sources(test_api PRIVATE onnx/model_writer.cpp)
target_link_libraries(test_api PRIVATE tenon_onnx_schema)
