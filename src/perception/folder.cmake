tenon_system_library(yaml yaml-cpp)
target_link_libraries(tenon_perception PRIVATE ${yaml})
