foreach(name jpeg png webp z)
  tenon_system_library(library ${name})
  target_link_libraries(tenon_media PRIVATE ${library})
endforeach()
# Each holds one of stb's implementations, with its macros.
set_source_files_properties(src/media/bmp.cpp src/media/font.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(font ${TENON_FOUND_DejaVuSans_ttf}/DejaVuSans.ttf)
set_source_files_properties(src/media/font_bytes.cpp PROPERTIES OBJECT_DEPENDS ${font}
                            COMPILE_DEFINITIONS TENON_FONT="${font}" SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(tenon_media SYSTEM PRIVATE ${TENON_FOUND_utf8_h})
