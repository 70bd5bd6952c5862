# The C loops of the comparison with peers, which Python loads with ctypes.
add_library(membound_peers MODULE loops.c)
target_link_libraries(membound_peers PRIVATE membound_bench)
target_include_directories(membound_peers PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(membound_peers PROPERTIES C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
