# Finds the system libraries, or stops with the command that installs the missing one.
function(membound_missing what debian fedora)
  message(FATAL_ERROR "membound needs ${what}. Install it with:\n"
                      "  sudo apt-get install ${debian}    (Debian, Ubuntu)\n"
                      "  sudo dnf install ${fedora}    (Fedora, RHEL)\n")
endfunction()

find_package(Threads REQUIRED)

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(NOT JANSSON_INCLUDE_DIR OR NOT JANSSON_LIBRARY)
  membound_missing(jansson libjansson-dev jansson-devel)
endif()
add_library(membound_jansson INTERFACE IMPORTED)
target_include_directories(membound_jansson INTERFACE ${JANSSON_INCLUDE_DIR})
target_link_libraries(membound_jansson INTERFACE ${JANSSON_LIBRARY})

# Optional: without it, tables on disk are read on threads.
find_path(LIBURING_INCLUDE_DIR liburing.h)
find_library(LIBURING_LIBRARY uring)
add_library(membound_liburing INTERFACE IMPORTED)
if(MEMBOUND_LIBURING AND LIBURING_INCLUDE_DIR AND LIBURING_LIBRARY)
  target_include_directories(membound_liburing INTERFACE ${LIBURING_INCLUDE_DIR})
  target_link_libraries(membound_liburing INTERFACE ${LIBURING_LIBRARY})
  target_compile_definitions(membound_liburing INTERFACE MBD_HAVE_LIBURING)
  set(optional_libraries -luring)
endif()

find_package(OpenMP COMPONENTS C)
if(NOT OpenMP_C_FOUND)
  membound_missing("OpenMP for this compiler" libomp-dev libomp-devel)
endif()

if(MEMBOUND_TESTS)
  find_library(CMOCKA_LIBRARY cmocka)
  if(NOT CMOCKA_LIBRARY)
    membound_missing("cmocka for its tests" libcmocka-dev libcmocka-devel)
  endif()
endif()
