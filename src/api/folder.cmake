# libtenon_compiler.so, for applications. It holds the pipeline and the runtime too, and takes the place of theirs.
# The folders named here are those that implement a public header; the rest are linked as far as these need them.
add_library(tenon_compiler_shared SHARED)
foreach(folder api plugin edit pipeline runtime base)
  target_sources(tenon_compiler_shared PRIVATE $<TARGET_OBJECTS:tenon_${folder}>)
endforeach()
target_link_libraries(tenon_compiler_shared PRIVATE tenon_api)
tenon_public_library(compiler ${PROJECT_SOURCE_DIR}/src/pipeline/exports.map)
