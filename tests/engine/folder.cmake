target_compile_definitions(test_engine PRIVATE TENON_FORMAT_1_PATH="${CMAKE_CURRENT_LIST_DIR}/format_1.bin")
