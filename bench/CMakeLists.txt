file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(membound_bench STATIC ${sources})
target_include_directories(membound_bench PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(membound_bench PUBLIC membound_static PRIVATE membound_jansson m)
target_compile_options(membound_bench PRIVATE -fopenmp-simd)

if(MEMBOUND_PYTHON)
  add_subdirectory(peers)
endif()
