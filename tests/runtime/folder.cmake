target_link_libraries(test_runtime PRIVATE tenon_stand_in_driver)
target_compile_definitions(test_runtime PRIVATE TENON_TEST_KERNELS_PATH="$<TARGET_FILE:tenon_test_kernels>")
add_dependencies(test_runtime tenon_test_kernels)

if(WIN32)
  return()
endif()
add_test(NAME runtime_library
         COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:tenon_runtime_shared> -DSTRIP=${CMAKE_STRIP} -DNM=${CMAKE_NM}
                 -DREADELF=${CMAKE_READELF} -P ${CMAKE_CURRENT_LIST_DIR}/library_test.cmake)
