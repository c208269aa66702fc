# libtenon_pipeline.so, for applications. It holds the runtime too, and so takes the place of libtenon_runtime.so.
add_library(tenon_pipeline_shared SHARED $<TARGET_OBJECTS:tenon_pipeline> $<TARGET_OBJECTS:tenon_runtime>
            $<TARGET_OBJECTS:tenon_engine> $<TARGET_OBJECTS:tenon_driver> $<TARGET_OBJECTS:tenon_base>)
tenon_public_library(pipeline ${CMAKE_CURRENT_LIST_DIR}/exports.map)

foreach(name jpeg png webp z)
  tenon_system_library(library ${name})
  target_link_libraries(tenon_pipeline PRIVATE ${library})
  target_link_libraries(tenon_pipeline_shared PRIVATE ${library})
endforeach()
