# Only one system's folder is built.
get_target_property(base_sources tenon_base SOURCES)
if(WIN32)
  list(FILTER base_sources EXCLUDE REGEX "/src/base/posix/")
else()
  list(FILTER base_sources EXCLUDE REGEX "/src/base/windows/")
endif()
set_target_properties(tenon_base PROPERTIES SOURCES "${base_sources}")
# The macros of windows.h stay out of the other files.
set_source_files_properties(src/base/windows/file.cpp src/base/windows/os.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Converting a model's weights takes a visible part of a warm build unless these loops are vectorised.
set_source_files_properties(src/base/tensor_values.cpp src/base/hash.cpp PROPERTIES COMPILE_OPTIONS
                            "-O3;-fno-trapping-math")
set_source_files_properties(src/base/format.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It sets up fmt's header.
target_include_directories(tenon_base SYSTEM PRIVATE ${TENON_FOUND_utf8_h})
