set(TENON_VENV ${PROJECT_SOURCE_DIR}/.venv CACHE PATH "Python environment with the onnx and NVIDIA wheels")
file(GLOB TENON_SITE_PACKAGES ${TENON_VENV}/lib/python3*/site-packages)
if(SKBUILD)
  # pip keeps a build's own packages in a folder that only the interpreter's path names.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                  OUTPUT_VARIABLE TENON_SITE_PACKAGES COMMAND_ERROR_IS_FATAL ANY)
endif()
list(TRANSFORM TENON_SITE_PACKAGES APPEND /nvidia/cu13/include OUTPUT_VARIABLE wheel_headers)

find_package(Threads REQUIRED)
# Only the driver's declarations are needed: libcuda itself is opened at run time.
find_path(TENON_CUDA_INCLUDE cuda.h REQUIRED HINTS ${wheel_headers}
          PATHS $ENV{CUDA_HOME}/include /usr/local/cuda/include)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
