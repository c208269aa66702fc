add_dependencies(test_compiler tenon_stand_in_driver)
target_compile_definitions(test_compiler PRIVATE TENON_STAND_IN_PATH="$<TARGET_FILE:tenon_stand_in_driver>")
target_sources(test_compiler PRIVATE passes/mutants.cpp)
