add_library(tenon_stand_in_driver SHARED device.cpp kernels.cpp memory.cpp picture_kernels.cpp)
target_include_directories(tenon_stand_in_driver PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tenon_stand_in_driver PRIVATE tenon_options Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(tenon_stand_in_driver PRIVATE -O0)
# For tests that link it, and hand its path to TENON_CUDA_DRIVER.
target_compile_definitions(tenon_stand_in_driver INTERFACE TENON_STAND_IN_PATH="$<TARGET_FILE:tenon_stand_in_driver>")
set_target_properties(tenon_stand_in_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(MINGW)
  target_link_options(tenon_stand_in_driver PRIVATE -Wl,--exclude-libs,ALL)
endif()

add_library(tenon_test_kernels MODULE test_kernels.cpp)
target_link_libraries(tenon_test_kernels PRIVATE tenon_options)

if(TENON_RUNTIME_ONLY)
  return()
endif()

add_library(tenon_stand_in_nvrtc MODULE nvrtc.cpp)
target_link_libraries(tenon_stand_in_nvrtc PRIVATE tenon_options)
target_compile_definitions(tenon_stand_in_nvrtc PRIVATE TENON_CXX="${CMAKE_CXX_COMPILER}" TENON_ROOT="${PROJECT_SOURCE_DIR}")
set_target_properties(tenon_stand_in_nvrtc PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(tenon_stand_in_nvjpeg MODULE nvjpeg.cpp)
target_link_libraries(tenon_stand_in_nvjpeg PRIVATE tenon_media)
set_target_properties(tenon_stand_in_nvjpeg PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# CUPTI, and one library that plays NVML, cuDNN, TensorRT and the CUDA runtime for the doctor.
add_library(tenon_stand_in_cupti MODULE cupti.cpp)
target_link_libraries(tenon_stand_in_cupti PRIVATE tenon_options tenon_stand_in_driver)
add_library(tenon_stand_in_libraries MODULE libraries.cpp)
target_link_libraries(tenon_stand_in_libraries PRIVATE tenon_options ${CMAKE_DL_LIBS})
set_target_properties(tenon_stand_in_cupti tenon_stand_in_libraries PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} COMPILE_OPTIONS -O0)
