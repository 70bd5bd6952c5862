add_executable(trace-maker EXCLUDE_FROM_ALL maker.c)
target_include_directories(trace-maker PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(trace-maker PRIVATE membound_static)
set_target_properties(trace-maker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
