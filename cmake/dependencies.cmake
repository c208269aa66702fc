set(TENON_VENV ${PROJECT_SOURCE_DIR}/.venv CACHE PATH "Python environment with the onnx and NVIDIA wheels")
file(GLOB TENON_SITE_PACKAGES ${TENON_VENV}/lib/python3*/site-packages)

find_package(Threads REQUIRED)
# Only the driver's declarations are needed: libcuda itself is opened at run time.
find_path(TENON_CUDA_INCLUDE cuda.h REQUIRED HINTS ${TENON_SITE_PACKAGES}/nvidia/cu13/include
          PATHS $ENV{CUDA_HOME}/include /usr/local/cuda/include)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
