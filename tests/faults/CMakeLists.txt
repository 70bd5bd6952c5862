# The library that spoils calls stands in front of any sanitizer, so it is built without one.
add_library(inject MODULE inject.c callers.c calls.c ledger.c server.c)
target_compile_options(inject PRIVATE -fno-sanitize=all -fno-builtin)
target_link_options(inject PRIVATE -fno-sanitize=all)
target_link_libraries(inject PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_executable(scenarios scenarios.c table_scenarios.c other_scenarios.c)
target_link_libraries(scenarios PRIVATE membound::membound)

add_executable(crowd crowd.c)
target_link_libraries(crowd PRIVATE membound::membound Threads::Threads)

# Only `make faults` builds this, since the race-checked library leaves the layouts out.
if(MEMBOUND_RACE_TESTS)
  file(GLOB layout_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/layout/*.c)
  list(FILTER layout_sources EXCLUDE REGEX "/(header|declar|libclang|members)[^/]*$")
  add_executable(race_crowd EXCLUDE_FROM_ALL crowd.c ${layout_sources})
  target_link_libraries(race_crowd PRIVATE membound_race_checked)
endif()

add_custom_target(fault_programs DEPENDS inject scenarios crowd membound_cli)
if(TARGET membound_python)
  add_dependencies(fault_programs membound_python)
endif()
