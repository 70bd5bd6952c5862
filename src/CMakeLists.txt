file(GLOB sources CONFIGURE_DEPENDS */*.c)

include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
set(scripts show.js heat.js charts.js tables.js what_if.js main.js)
list(TRANSFORM scripts PREPEND report/page/)
membound_embed(page mbd_page_style report/page/style.css)
membound_embed(page mbd_page_body report/page/body.html)
membound_embed(page mbd_page_script ${scripts})
file(CONFIGURE OUTPUT report_page.c CONTENT "${page}" @ONLY)
list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/report_page.c)

include(${PROJECT_SOURCE_DIR}/cmake/KernelSets.cmake)
membound_add_kernels(membound_kernels)
list(FILTER sources EXCLUDE REGEX "/kernels/dispatch.c$")
set(vector_objects ${membound_kernels_objects})

# The way from an installed command to the back ends. In a wheel they are in the Python package.
file(RELATIVE_PATH to_backends ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/membound)
if(SKBUILD)
  set(to_backends ../membound)
endif()
set_source_files_properties(device/modules.c PROPERTIES COMPILE_DEFINITIONS
                            MBD_COMMAND_TO_BACKENDS="${to_backends}")

# Only these name libclang's folder, so that ccache can share the rest between checkouts.
if(MEMBOUND_LIBCLANG AND LIBCLANG_INCLUDE_DIR)
  set_source_files_properties(layout/declaration.c layout/libclang.c layout/members.c PROPERTIES
                              COMPILE_OPTIONS -idirafter${LIBCLANG_INCLUDE_DIR})
endif()

add_library(membound_objects OBJECT ${sources})
target_include_directories(membound_objects PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(membound_objects PRIVATE membound_jansson ${optional_targets} OpenMP::OpenMP_C)

# The static library serves the command and the tests; users link the shared one.
add_library(membound SHARED $<TARGET_OBJECTS:membound_objects> ${vector_objects})
add_library(membound_static STATIC $<TARGET_OBJECTS:membound_objects> ${vector_objects})
add_library(membound::membound ALIAS membound)
foreach(library IN ITEMS membound membound_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:include>)
  target_link_libraries(${library} PRIVATE membound_jansson ${optional_targets} OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME membound
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
set_target_properties(membound PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
# Its threads and signal handler outlive any call, so it must never be unloaded.
target_link_options(membound PRIVATE LINKER:-z,nodelete)
# Code that no exported function reaches stays out of it.
target_link_options(membound PRIVATE LINKER:--gc-sections)

# For the race tests. The vector kernels keep no state, and take the longest to compile.
if(MEMBOUND_RACE_TESTS)
  list(FILTER sources EXCLUDE REGEX "/src/(dpu|layout|profile|report|tier)/")
  add_library(membound_race_checked STATIC ${sources} ${vector_objects})
  target_include_directories(membound_race_checked PUBLIC . ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(membound_race_checked PUBLIC membound_jansson ${optional_targets}
                        OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m)
  target_compile_options(membound_race_checked PUBLIC -O1 -g1 -fsanitize=thread)
  target_link_options(membound_race_checked PUBLIC -fsanitize=thread)
endif()
