# The schema is the one that ships in the onnx Python package, so no copy of it is kept here.
find_file(TENON_ONNX_SCHEMA onnx-ml.proto REQUIRED HINTS ${TENON_SITE_PACKAGES} PATH_SUFFIXES onnx)
find_program(TENON_PROTOC protoc REQUIRED)
tenon_system_library(protobuf_lite protobuf-lite)

get_filename_component(schema_folder ${TENON_ONNX_SCHEMA} DIRECTORY)
set(generated ${PROJECT_BINARY_DIR}/generated/onnx_schema)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/onnx-ml.pb.cc ${generated}/onnx-ml.pb.h
                   COMMAND ${TENON_PROTOC} --cpp_out=lite:${generated} -I ${schema_folder} ${TENON_ONNX_SCHEMA}
                   DEPENDS ${TENON_ONNX_SCHEMA} VERBATIM)

add_library(tenon_onnx_schema STATIC ${generated}/onnx-ml.pb.cc)
target_include_directories(tenon_onnx_schema SYSTEM PUBLIC ${generated})
# NDEBUG keeps protobuf from printing about names that are not UTF-8.
target_compile_definitions(tenon_onnx_schema PRIVATE NDEBUG)
target_compile_options(tenon_onnx_schema PRIVATE -w -ffunction-sections -fdata-sections)
target_link_libraries(tenon_onnx_schema PUBLIC ${protobuf_lite})
target_link_libraries(tenon_onnx PRIVATE tenon_onnx_schema)
