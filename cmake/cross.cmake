# A compiler for another system must not see this one's /usr/include, and cannot link its libraries.
if(NOT CMAKE_CROSSCOMPILING)
  return()
endif()
set(TENON_THIRD_PARTY ${PROJECT_BINARY_DIR}/third_party CACHE PATH "Where tools/third_party.sh puts what it gathers")
function(tenon_gather what)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/third_party.sh ${what} ${TENON_THIRD_PARTY}
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()

tenon_gather(headers)
list(PREPEND CMAKE_INCLUDE_PATH ${TENON_THIRD_PARTY}/include)
list(APPEND CMAKE_SYSTEM_PREFIX_PATH /usr)
include_directories(SYSTEM ${TENON_THIRD_PARTY}/include)
if(NOT TENON_RUNTIME_ONLY)
  tenon_gather(sources)
  add_subdirectory(cmake/third_party EXCLUDE_FROM_ALL)
endif()
