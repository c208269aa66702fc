# The loops over weights and samples stay quick in every kind of build.
set_source_files_properties(src/prune/matrix.cpp src/prune/moments.cpp src/prune/solve.cpp src/prune/layers.cpp
                            PROPERTIES COMPILE_OPTIONS "-O2")
target_link_libraries(tenon_prune PRIVATE Eigen3::Eigen)
