# libtenon_pipeline.so, for applications. It holds the runtime too, and so takes the place of libtenon_runtime.so.
add_library(tenon_pipeline_shared SHARED)
foreach(folder pipeline runtime base)
  target_sources(tenon_pipeline_shared PRIVATE $<TARGET_OBJECTS:tenon_${folder}>)
endforeach()
target_link_libraries(tenon_pipeline_shared PRIVATE tenon_pipeline)
tenon_public_library(pipeline ${CMAKE_CURRENT_LIST_DIR}/exports.map)

tenon_embed(pipeline picture_kernel_files pipeline/pictures/picture_kernels.ptx)

find_package(Eigen3 REQUIRED NO_MODULE)
target_link_libraries(tenon_pipeline PRIVATE Eigen3::Eigen)
# Every point of a sweep goes through it, in every kind of build.
set_source_files_properties(src/pipeline/bev/transform.cpp PROPERTIES COMPILE_OPTIONS -O2)
