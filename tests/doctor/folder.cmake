target_link_libraries(test_doctor PRIVATE tenon_stand_in_driver)
# tools/setup.sh puts them there.
target_compile_definitions(test_doctor PRIVATE TENON_NVRTC_RELEASES="${TENON_VENV}/nvrtc")
