add_dependencies(test_tune tenon_stand_in_driver tenon_stand_in_nvrtc)
target_compile_definitions(test_tune PRIVATE TENON_STAND_IN_PATH="$<TARGET_FILE:tenon_stand_in_driver>"
                           TENON_STAND_IN_NVRTC_PATH="$<TARGET_FILE:tenon_stand_in_nvrtc>")
