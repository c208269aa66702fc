# What every target of ours compiles with.
add_library(tenon_options INTERFACE)
target_include_directories(tenon_options INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(tenon_options SYSTEM INTERFACE ${TENON_CUDA_INCLUDE})
# When it optimises, g++ 12 reports overlaps that do not exist in std::string concatenation, and reads of the payload
# of an empty std::optional that never happen.
set(false_alarms -Wno-restrict -Wno-maybe-uninitialized)
target_compile_options(tenon_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       "$<$<CXX_COMPILER_ID:GNU>:${false_alarms}>" $<$<BOOL:${TENON_WERROR}>:-Werror>
                       -ffunction-sections -fdata-sections)
target_link_options(tenon_options INTERFACE -Wl,--gc-sections)

# Gives a folder's library a function that returns the names and the text of files under src.
function(tenon_embed name function)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/ OUTPUT_VARIABLE paths)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed_files.cmake)
  set(embedded ${PROJECT_BINARY_DIR}/generated/${name}/${function}.cpp)
  add_custom_command(
    OUTPUT ${embedded}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${ARGN}" -DFUNCTION=${function}
            -DOUTPUT=${embedded} -P ${script}
    DEPENDS ${paths} ${script}
    VERBATIM)
  target_sources(tenon_${name} PRIVATE ${embedded})
endfunction()

# Makes src/NAME into the static library tenon_NAME. A folder that needs generated code or a third-party library says
# so in a folder.cmake of its own.
function(tenon_folder name)
  cmake_parse_arguments(FOLDER "" "" USES ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  list(TRANSFORM FOLDER_USES PREPEND tenon_)
  if(NOT sources)
    add_library(tenon_${name} INTERFACE)
    target_link_libraries(tenon_${name} INTERFACE tenon_options ${FOLDER_USES})
    return()
  endif()
  add_library(tenon_${name} STATIC ${sources})
  target_link_libraries(tenon_${name} PUBLIC tenon_options ${FOLDER_USES})
  tenon_precompile(tenon_${name} source)
  include(${PROJECT_SOURCE_DIR}/src/${name}/folder.cmake OPTIONAL)
endfunction()
