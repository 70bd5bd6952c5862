# The library needs no MPI to build. This test does, to check it against a real mpi.h.
find_package(MPI COMPONENTS C QUIET)
if(NOT MPI_C_FOUND OR NOT MPIEXEC_EXECUTABLE)
  add_test(NAME test_mpi COMMAND sh -c "echo 'no MPI is installed'; exit 77")
  set_tests_properties(test_mpi PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_executable(test_mpi test_mpi.c)
target_link_libraries(test_mpi PRIVATE membound_mpi_static MPI::MPI_C m ${CMAKE_DL_LIBS})
# It counts the libraries' allocations, and makes them fail.
target_link_options(test_mpi PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=free)
add_test(NAME test_mpi COMMAND ${PROJECT_SOURCE_DIR}/tools/ranks 4 $<TARGET_FILE:test_mpi>)
set_tests_properties(test_mpi PROPERTIES TIMEOUT 300 ENVIRONMENT MPIRUN=${MPIEXEC_EXECUTABLE})

add_executable(example_ranks ${PROJECT_SOURCE_DIR}/examples/ranks.c)
target_link_libraries(example_ranks PRIVATE membound::mpi MPI::MPI_C)
add_test(NAME example_ranks COMMAND ${PROJECT_SOURCE_DIR}/tools/ranks 3 $<TARGET_FILE:example_ranks>)
set_tests_properties(example_ranks PROPERTIES TIMEOUT 300 ENVIRONMENT MPIRUN=${MPIEXEC_EXECUTABLE}
                     PASS_REGULAR_EXPRESSION "rank 1: rows 0 and 5 add up to 2 1")
