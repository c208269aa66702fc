# The device headers travel inside the library, for NVRTC to include.
file(GLOB device_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_LIST_DIR}/device/*.cuh
     ${PROJECT_SOURCE_DIR}/src/ir/*_math.h ${PROJECT_SOURCE_DIR}/src/base/frame_descriptor.h)
list(TRANSFORM device_files PREPEND ${PROJECT_SOURCE_DIR}/src/ OUTPUT_VARIABLE device_paths)
set(embedded ${PROJECT_BINARY_DIR}/generated/kernels/device_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${device_files}" -DOUTPUT=${embedded} -P
          ${PROJECT_SOURCE_DIR}/cmake/embed_device_files.cmake
  DEPENDS ${device_paths} ${PROJECT_SOURCE_DIR}/cmake/embed_device_files.cmake
  VERBATIM)
target_sources(tenon_kernels PRIVATE ${embedded})
