# The shared runtime is small, links only the C and C++ libraries, and exports include/tenon and nothing else.
cmake_minimum_required(VERSION 3.22)

execute_process(COMMAND ${STRIP} -o runtime.stripped ${LIBRARY} COMMAND_ERROR_IS_FATAL ANY)
file(SIZE runtime.stripped bytes)
message(STATUS "stripped size: ${bytes} bytes")
if(bytes GREATER_EQUAL 2000000)
  message(FATAL_ERROR "the stripped runtime must be under 2 MB")
endif()

execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${READELF} --dynamic ${LIBRARY} OUTPUT_VARIABLE dynamic
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "Shared library: .[a-z0-9A-Z_+-]*" needed "${dynamic}")
string(REPLACE "Shared library: [" "" needed "${needed}")
if(NOT "libc" IN_LIST needed)
  message(FATAL_ERROR "cannot read the runtime's dependencies from: ${dynamic}")
endif()
list(FILTER needed EXCLUDE REGEX "^(lib(c|m|dl|pthread|gcc_s|stdc\\+\\+|asan|ubsan|tsan)|ld-linux.*)$")
if(needed)
  message(FATAL_ERROR "the runtime links ${needed}")
endif()

execute_process(COMMAND ${NM} --dynamic --defined-only --demangle ${LIBRARY} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
foreach(name Engine::load Engine::inputs Context::Context Context::enqueue Context::run Tensor::Tensor size_of name_of
             Error)
  if(NOT symbols MATCHES "tenon::${name}")
    message(FATAL_ERROR "the runtime does not export ${name}")
  endif()
endforeach()
if(symbols MATCHES "[^\n]*::State[^\n]*")
  message(FATAL_ERROR "the runtime exports ${CMAKE_MATCH_0}")
endif()
string(REGEX REPLACE "[0-9a-f]+ . ([a-z ]+ for )?tenon::(Engine|Context|Tensor|Error|size_of|name_of)[^\n]*\n" ""
       private "${symbols}")
string(REGEX REPLACE "[0-9a-f]+ T tenon_[a-z_]+\n" "" private "${private}")
if(private)
  message(FATAL_ERROR "the runtime exports:\n${private}")
endif()
