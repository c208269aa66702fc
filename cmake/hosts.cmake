# libtenon_hosts.so is both ONNX Runtime's provider and Triton's backend, so that the compiler is shipped once for the
# two. It lies in the Python package, with Triton's name for it under backends/tenon.
tenon_folder(hosts USES api)
tenon_folder(triton USES hosts)
set_source_files_properties(src/triton/backend.cpp src/triton/loader.cpp src/triton/repository.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set(package ${PROJECT_BINARY_DIR}/python/tenon)
set(exports ${PROJECT_SOURCE_DIR}/src/hosts/exports.map)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/empty.cpp CONTENT "")
add_library(tenon_hosts_shared SHARED ${PROJECT_BINARY_DIR}/generated/empty.cpp)
target_link_libraries(tenon_hosts_shared PRIVATE tenon_triton)
# A host may close it while Tenon's worker threads live.
target_link_options(tenon_hosts_shared PRIVATE -Wl,--version-script=${exports},-z,nodelete
                    -Wl,--undefined=TRITONBACKEND_ModelInitialize)
set_target_properties(tenon_hosts_shared PROPERTIES OUTPUT_NAME tenon_hosts LIBRARY_OUTPUT_DIRECTORY ${package}
                      LINK_DEPENDS ${exports})

add_library(tenon_triton_backend MODULE src/triton/loader.cpp)
target_link_libraries(tenon_triton_backend PRIVATE tenon_options tenon_hosts_shared)
target_link_options(tenon_triton_backend PRIVATE -Wl,--no-as-needed)
# The path ends in the package's name, by which Tenon finds the NVRTC that pip put beside it.
set_target_properties(tenon_triton_backend PROPERTIES OUTPUT_NAME triton_tenon BUILD_WITH_INSTALL_RPATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${package}/backends/tenon INSTALL_RPATH $ORIGIN/../../../tenon)

install(TARGETS tenon_hosts_shared LIBRARY DESTINATION tenon COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tenon_triton_backend LIBRARY DESTINATION tenon/backends/tenon COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tenon_hosts_shared LIBRARY DESTINATION lib/tenon)
install(TARGETS tenon_triton_backend LIBRARY DESTINATION lib/tenon/backends/tenon)

# `make` has fetched the headers by now. Under pip they are fetched here, and all else installs if they cannot be.
set(fetched ${PROJECT_BINARY_DIR}/onnxruntime_headers)
find_path(TENON_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h HINTS ${TENON_VENV}/include/onnxruntime ${fetched} NO_DEFAULT_PATH)
if(SKBUILD AND NOT TENON_ONNXRUNTIME_INCLUDE)
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/onnxruntime_headers.py ${fetched} TIMEOUT 300)
  find_path(TENON_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h HINTS ${fetched} NO_DEFAULT_PATH)
endif()
if(NOT TENON_ONNXRUNTIME_INCLUDE)
  message(WARNING "ONNX Runtime's headers are missing, so Tenon's provider for it is left out. `make` fetches them, or "
                  "set TENON_ONNXRUNTIME_INCLUDE to the folder of those of version 1.24 or newer.")
  return()
endif()
tenon_folder(onnxruntime USES hosts)
target_include_directories(tenon_onnxruntime SYSTEM PRIVATE ${TENON_ONNXRUNTIME_INCLUDE})
target_link_libraries(tenon_hosts_shared PRIVATE tenon_onnxruntime)
target_link_options(tenon_hosts_shared PRIVATE -Wl,--undefined=CreateEpFactories)
if(SKBUILD)
  install(FILES ${TENON_ONNXRUNTIME_INCLUDE}/LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses/third_party/onnxruntime
          OPTIONAL COMPONENT python EXCLUDE_FROM_ALL)
endif()
