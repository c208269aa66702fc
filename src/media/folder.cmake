foreach(name jpeg png webp z)
  tenon_system_library(library ${name})
  target_link_libraries(tenon_media PRIVATE ${library})
endforeach()
