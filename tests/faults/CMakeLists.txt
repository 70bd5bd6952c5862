# The library that spoils calls stands in front of any sanitizer, so it is built without one.
add_library(inject MODULE inject.c callers.c calls.c ledger.c)
target_compile_options(inject PRIVATE -fno-sanitize=all -fno-builtin)
target_link_options(inject PRIVATE -fno-sanitize=all)
target_link_libraries(inject PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_executable(scenarios scenarios.c table_scenarios.c other_scenarios.c)
target_link_libraries(scenarios PRIVATE membound::membound)

add_custom_target(fault_programs DEPENDS inject scenarios membound_cli)
if(TARGET membound_python)
  add_dependencies(fault_programs membound_python)
endif()
