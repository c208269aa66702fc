# Converting a model's weights takes a visible part of a warm build unless these loops are vectorised.
set_source_files_properties(src/base/tensor_values.cpp src/base/hash.cpp PROPERTIES COMPILE_OPTIONS
                            "-O3;-fno-trapping-math")
