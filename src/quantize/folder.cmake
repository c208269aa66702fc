# The loops over all of a model's weights stay quick in every kind of build.
set_source_files_properties(src/quantize/grid.cpp src/quantize/divisors.cpp PROPERTIES COMPILE_OPTIONS "-O2")
