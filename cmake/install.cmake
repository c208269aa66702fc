# `cmake --install`: the program, the three libraries, their headers, and what find_package(Tenon) reads.
include(CMakePackageConfigHelpers)

install(TARGETS tenon)
install(TARGETS tenon_runtime_shared tenon_pipeline_shared tenon_compiler_shared EXPORT Tenon)
install(DIRECTORY include/tenon TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tenon)
# The libraries' headers name no other library's, so there is nothing else to find.
install(EXPORT Tenon NAMESPACE Tenon:: FILE TenonConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(TenonConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TenonConfigVersion.cmake DESTINATION ${package_folder})
