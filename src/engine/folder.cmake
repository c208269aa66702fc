find_program(TENON_FLATC flatc REQUIRED)
find_path(TENON_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated/engine)
add_custom_command(OUTPUT ${generated}/schema_generated.h
                   COMMAND ${TENON_FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_LIST_DIR}/schema.fbs
                   DEPENDS ${CMAKE_CURRENT_LIST_DIR}/schema.fbs)
target_sources(tenon_engine PRIVATE ${generated}/schema_generated.h)
target_include_directories(tenon_engine SYSTEM PRIVATE ${generated} ${TENON_FLATBUFFERS_INCLUDE})
