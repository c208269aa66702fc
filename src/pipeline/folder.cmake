# The archives, so that the program is one file that can be copied to another machine.
foreach(library jpeg png webp z)
  find_library(TENON_LIBRARY_${library} NAMES lib${library}.a ${library} REQUIRED)
  target_link_libraries(tenon_pipeline PRIVATE ${TENON_LIBRARY_${library}})
endforeach()
