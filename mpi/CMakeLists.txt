# Tables on MPI ranks. It needs no MPI to build or to load: the caller's, or the launcher's, is handed
# to it at run time.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(membound_mpi_objects OBJECT ${sources})
target_include_directories(membound_mpi_objects PRIVATE ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src)

# As with the core, the static library serves the command and the Python package.
add_library(membound_mpi SHARED $<TARGET_OBJECTS:membound_mpi_objects>)
add_library(membound_mpi_static STATIC $<TARGET_OBJECTS:membound_mpi_objects>)
add_library(membound::mpi ALIAS membound_mpi)
# The shared core hides the code that words errors, so the shared library gets a hidden copy.
add_library(membound_mpi_errors STATIC ${PROJECT_SOURCE_DIR}/src/base/error.c)
target_include_directories(membound_mpi_errors PRIVATE ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src)
target_link_options(membound_mpi PRIVATE LINKER:--exclude-libs,libmembound_mpi_errors.a)
target_link_libraries(membound_mpi PRIVATE membound_mpi_errors)
target_link_libraries(membound_mpi PUBLIC membound PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(membound_mpi_static PUBLIC membound_static PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(membound_mpi membound_mpi_static PROPERTIES OUTPUT_NAME membound-mpi
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_target_properties(membound_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME mpi
                      INSTALL_RPATH "$ORIGIN")
