# The device headers travel inside the library, for NVRTC to include.
file(GLOB device_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_LIST_DIR}/*/*.cuh
     ${PROJECT_SOURCE_DIR}/src/ir/*_math.h ${PROJECT_SOURCE_DIR}/src/base/frame_descriptor.h
     ${PROJECT_SOURCE_DIR}/src/base/step_fault.h)
tenon_embed(kernels device_files ${device_files})
