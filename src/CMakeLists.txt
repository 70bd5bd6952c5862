file(GLOB sources CONFIGURE_DEPENDS base/*.c platform/*.c codec/*.c files/*.c kernels/*.c table/*.c)

# Only an instruction set's own folder gets its flags, so the rest runs on any CPU.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(GLOB avx2_sources CONFIGURE_DEPENDS kernels/avx2/*.c)
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  list(PREPEND sources ${avx2_sources})
endif()

add_library(membound_objects OBJECT ${sources})
target_include_directories(membound_objects PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(membound_objects PRIVATE membound_jansson OpenMP::OpenMP_C)

# The static library serves the command and the tests; users link the shared one.
add_library(membound SHARED $<TARGET_OBJECTS:membound_objects>)
add_library(membound_static STATIC $<TARGET_OBJECTS:membound_objects>)
add_library(membound::membound ALIAS membound)
foreach(library IN ITEMS membound membound_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:include>)
  target_link_libraries(${library} PRIVATE membound_jansson OpenMP::OpenMP_C Threads::Threads m)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME membound
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
set_target_properties(membound PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
