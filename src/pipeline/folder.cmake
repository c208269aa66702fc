# The archives, so that the program is one file that can be copied to another machine.
foreach(library jpeg png webp z)
  find_library(TENON_LIBRARY_${library} NAMES lib${library}.a ${library} REQUIRED)
  target_link_libraries(tenon_pipeline PRIVATE ${TENON_LIBRARY_${library}})
endforeach()

# Debian's archives are not position-independent, so shared libraries take the shared ones.
add_library(tenon_shared_codecs INTERFACE)
target_link_libraries(tenon_shared_codecs INTERFACE jpeg png webp z tenon_options Threads::Threads ${CMAKE_DL_LIBS})

# libtenon_pipeline.so, for applications. It holds the runtime too, and so takes the place of libtenon_runtime.so.
add_library(tenon_pipeline_shared SHARED $<TARGET_OBJECTS:tenon_pipeline> $<TARGET_OBJECTS:tenon_runtime>
            $<TARGET_OBJECTS:tenon_engine> $<TARGET_OBJECTS:tenon_driver> $<TARGET_OBJECTS:tenon_base>)
target_include_directories(tenon_pipeline_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tenon_pipeline_shared PRIVATE tenon_shared_codecs)
target_link_options(tenon_pipeline_shared PRIVATE -Wl,--no-undefined
                    -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(tenon_pipeline_shared PROPERTIES OUTPUT_NAME tenon_pipeline LINKER_LANGUAGE CXX
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
