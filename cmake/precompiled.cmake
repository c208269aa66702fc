# Reading the standard headers is much of each file's time, so a release build reads them once. The lint, which does
# not, still finds a file that forgets one.
set(TENON_COMMON_HEADERS algorithm array cmath cstring functional map memory mutex numeric optional set span string
    unordered_map variant vector)
list(TRANSFORM TENON_COMMON_HEADERS REPLACE ".+" "<\\0>")

# Gives TARGET the headers of KIND, which is `source` or `test`.
function(tenon_precompile target kind)
  if(NOT CMAKE_BUILD_TYPE STREQUAL Release OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    return()
  endif()
  if(NOT TARGET tenon_${kind}_headers)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/empty.cpp CONTENT "")
    add_library(tenon_${kind}_headers OBJECT ${PROJECT_BINARY_DIR}/generated/empty.cpp)
    target_link_libraries(tenon_${kind}_headers PRIVATE tenon_options)
    target_precompile_headers(tenon_${kind}_headers PRIVATE ${TENON_COMMON_HEADERS} ${PROJECT_SOURCE_DIR}/src/base/format.h)
    if(kind STREQUAL test)
      target_link_libraries(tenon_test_headers PRIVATE GTest::gmock)
      target_compile_options(tenon_test_headers PRIVATE -O0)
      target_precompile_headers(tenon_test_headers PRIVATE <gmock/gmock.h> <random> <filesystem>)
    endif()
  endif()
  target_compile_options(${target} PRIVATE -fPIC)  # As the headers were, where a program would get -fPIE.
  target_precompile_headers(${target} REUSE_FROM tenon_${kind}_headers)
endfunction()

# A file with flags of its own cannot use them, and then just reads them again.
set(CMAKE_PCH_WARN_INVALID OFF)
