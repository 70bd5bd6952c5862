# What `cmake --install`, CPack and the wheel each receive.
if(SKBUILD)
  install(TARGETS membound_python LIBRARY DESTINATION membound COMPONENT wheel)
  # Among the wheel's scripts it could not find a bundled jansson after `pip install --user`.
  install(TARGETS membound_cli RUNTIME DESTINATION membound_command COMPONENT wheel)
  install(TARGETS membound_allocations LIBRARY DESTINATION membound_command COMPONENT wheel)
  # The headers that `membound layout gen` writes include these.
  install(DIRECTORY include/membound DESTINATION ${SKBUILD_DATA_DIR}/include COMPONENT wheel)
  # packaging/build goes on to copy libraries into the wheel, so their notices must travel too.
  if(MEMBOUND_NOTICES)
    install(DIRECTORY ${MEMBOUND_NOTICES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel)
  endif()
  return()
endif()

include(CMakePackageConfigHelpers)

install(TARGETS membound membound_mpi membound_cli EXPORT membound)
install(TARGETS membound_static membound_mpi_static)
install(TARGETS membound_allocations LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/membound)
install(DIRECTORY include/membound TYPE INCLUDE)
install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE TYPE DOC)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/ TYPE DATA OPTIONAL) # the man page and completion

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/membound)
install(EXPORT membound NAMESPACE membound:: FILE membound-targets.cmake
        DESTINATION ${package_folder})
install(FILES cmake/membound-config.cmake cmake/membound-layout.cmake DESTINATION ${package_folder})
write_basic_package_version_file(membound-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/membound-config-version.cmake DESTINATION ${package_folder})

# Paths start from the .pc file's own folder, so that a tarball works wherever it is unpacked.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name IN ITEMS membound.pc membound-mpi.pc)
  configure_file(cmake/${name}.in ${name} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_FILE_NAME membound-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The membound project")
set(CPACK_PACKAGE_DESCRIPTION "The C library with its headers, and the membound command.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libclang-dev)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
