file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/(main|manual)\\.c$")

add_library(membound_commands STATIC ${sources})
target_include_directories(membound_commands PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(membound_commands PUBLIC membound_mpi_static membound_static membound_jansson
                                        PRIVATE membound_bench Threads::Threads m)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(profile/profile.c layout/tune_workshop.c PROPERTIES
                            COMPILE_DEFINITIONS MEMBOUND_BIN_TO_LIB="${bin_to_lib}")

add_executable(membound_cli main.c)
add_dependencies(membound_cli membound_allocations membound_backends)
target_link_libraries(membound_cli PRIVATE membound_commands)
set_target_properties(membound_cli PROPERTIES OUTPUT_NAME membound EXPORT_NAME command
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_executable(membound::command ALIAS membound_cli)

# The man page and the completion scripts are written from the command's own table, under
# share/ in the build folder and at the paths where they are installed.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_executable(membound_manual_writer manual.c)
  target_link_libraries(membound_manual_writer PRIVATE membound_commands)

  set(kinds man bash zsh fish)
  set(pages man/man1/membound.1 bash-completion/completions/membound zsh/site-functions/_membound
            fish/vendor_completions.d/membound.fish)
  list(TRANSFORM pages PREPEND ${PROJECT_BINARY_DIR}/share/)
  foreach(kind page IN ZIP_LISTS kinds pages)
    get_filename_component(folder ${page} DIRECTORY)
    add_custom_command(OUTPUT ${page}
                       COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
                       COMMAND membound_manual_writer ${kind} ${page}
                       DEPENDS membound_manual_writer VERBATIM)
  endforeach()
  add_custom_target(membound_manual ALL DEPENDS ${pages})
endif()
