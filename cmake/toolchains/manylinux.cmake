# For Linux with glibc 2.28, with conda-forge's compilers on PATH. tools/wheel.py installs them and sets TENON_MACHINE.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{TENON_MACHINE})
set(CMAKE_C_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)
# The C++ library of such a system is too old for C++20.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static-libstdc++)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${CMAKE_SYSTEM_PROCESSOR})
