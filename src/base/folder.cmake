# Converting a model's weights takes a visible part of a warm build unless these loops are vectorised.
set_source_files_properties(src/base/tensor_values.cpp src/base/hash.cpp PROPERTIES COMPILE_OPTIONS
                            "-O3;-fno-trapping-math")
set_source_files_properties(src/base/format.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It sets up fmt's header.
target_include_directories(tenon_base SYSTEM PRIVATE ${TENON_FOUND_utf8_h})
