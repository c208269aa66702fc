# libtenon_pipeline.so, for applications. It holds the runtime too, and so takes the place of libtenon_runtime.so.
add_library(tenon_pipeline_shared SHARED)
foreach(folder pipeline runtime base)
  target_sources(tenon_pipeline_shared PRIVATE $<TARGET_OBJECTS:tenon_${folder}>)
endforeach()
target_link_libraries(tenon_pipeline_shared PRIVATE tenon_pipeline)
tenon_public_library(pipeline ${CMAKE_CURRENT_LIST_DIR}/exports.map)
