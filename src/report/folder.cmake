file(GLOB page_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_LIST_DIR}/page/*)
tenon_embed(report page_files ${page_files})
