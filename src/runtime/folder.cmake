# libtenon_runtime.so, for applications: the objects that the program links, with only include/tenon exported.
add_library(tenon_runtime_shared SHARED $<TARGET_OBJECTS:tenon_runtime> $<TARGET_OBJECTS:tenon_engine>
            $<TARGET_OBJECTS:tenon_driver> $<TARGET_OBJECTS:tenon_base>)
tenon_public_library(runtime ${CMAKE_CURRENT_LIST_DIR}/exports.map)
