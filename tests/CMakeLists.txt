# Each tests/c/test_*.c is one cmocka program; the other files there are shared helpers.
file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
file(GLOB helpers CONFIGURE_DEPENDS c/*.c)
list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")

add_library(test_support STATIC ${helpers})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC membound_static ${CMOCKA_LIBRARY} Threads::Threads m)

foreach(source IN LISTS programs)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

# The kernels alone. `make test-arm64` builds the same program for arm64.
file(GLOB kernel_check_sources CONFIGURE_DEPENDS kernels/*.c)
add_library(kernel_check_objects OBJECT ${kernel_check_sources} c/inputs.c c/reference.c)
target_include_directories(kernel_check_objects PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kernel_check_objects PUBLIC membound_static m)
add_executable(kernel_checks)
target_link_libraries(kernel_checks PRIVATE kernel_check_objects)
add_test(NAME kernel_checks COMMAND kernel_checks)
add_subdirectory(emulated)

# This test counts the library's allocations, and makes them fail.
target_link_options(test_runtime PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc)

# The tests of the command compile these themselves. They are here for the warnings and the linters.
add_library(profiled_subject OBJECT command/programs/subject.c command/programs/tenant.c)

# tests/guests/test_numa.py runs this on two memory nodes.
add_executable(numa_subject guests/programs/numa_subject.c)
target_include_directories(numa_subject PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(numa_subject PRIVATE membound_static)

add_executable(example_lookup ${PROJECT_SOURCE_DIR}/examples/lookup.c)
target_link_libraries(example_lookup PRIVATE membound::membound)
add_test(NAME example_lookup COMMAND example_lookup example.safetensors)
set_tests_properties(example_lookup PROPERTIES PASS_REGULAR_EXPRESSION
                     "bag means: 1.5 and 3\nproduct: 0 64 128 192\nrefused: id 4 at position 1")

# One source gives one answer, whatever the layout.
function(add_nbody_test name layout)
  set(target example_nbody_${name})
  set(folder ${PROJECT_SOURCE_DIR}/examples/nbody)
  add_executable(${target} ${folder}/nbody.c)
  membound_layout(${target} NAME bodies HEADER ${folder}/body.h STRUCT body LAYOUT "${layout}")
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_C m)
  add_test(NAME ${target} COMMAND ${target} 203 2)
  set_tests_properties(${target} PROPERTIES PASS_REGULAR_EXPRESSION "kinetic energy 1.748\n$")
endfunction()
if(MEMBOUND_LIBCLANG AND LIBCLANG_INCLUDE_DIR)
  add_nbody_test(blocks "* aosoa=8")
  add_nbody_test(split "pos soa; mass as=f64 byteswap; * aos")

  # The tutorial's test compiles these itself. They are here for the warnings and the linters.
  set(pagerank ${PROJECT_SOURCE_DIR}/examples/pagerank)
  add_library(example_pagerank OBJECT ${pagerank}/plain.c ${pagerank}/laid_out.c)
  membound_layout(example_pagerank NAME web HEADER ${pagerank}/page.h STRUCT page LAYOUT "* aos")
endif()

# This one starts threads at the worst moments of attaching.
target_link_options(test_events PRIVATE LINKER:--wrap=closedir)


if(MEMBOUND_ZSTD AND ZSTD_INCLUDE_DIR AND ZSTD_LIBRARY)
  add_executable(example_bytesplit_zstd ${PROJECT_SOURCE_DIR}/examples/bytesplit_zstd.c)
  target_link_libraries(example_bytesplit_zstd PRIVATE membound::membound membound_zstd m)
  add_test(NAME example_bytesplit_zstd COMMAND example_bytesplit_zstd)
endif()

# This one makes reads fail.
target_link_options(test_disk_faults PRIVATE LINKER:--wrap=pread,--wrap=fcntl,--wrap=madvise
                    LINKER:--wrap=io_uring_submit_and_wait,--wrap=pthread_create)

# Its harness needs a C++ compiler.
if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(cuda)
endif()
add_subdirectory(mpi)
add_subdirectory(faults)
add_subdirectory(fuzz)

if(MEMBOUND_RACE_TESTS)
  set(race_helpers ${helpers})
  list(FILTER race_helpers EXCLUDE REGEX "/(dpu|layout)[^/]*$")
  foreach(name IN ITEMS disk_callers trace)
    add_executable(race_${name} c/test_${name}.c ${race_helpers})
    target_link_libraries(race_${name} PRIVATE membound_race_checked ${CMOCKA_LIBRARY})
    # ThreadSanitizer cannot start under the widest randomisation of addresses.
    add_test(NAME race_${name} COMMAND setarch -R $<TARGET_FILE:race_${name}>)
    set_tests_properties(race_${name} PROPERTIES TIMEOUT 300 ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
  endforeach()
endif()

add_dependencies(test_dpu_gemv membound_dpu)
# The tests of the command load this in place of UPMEM's libdpu.
add_library(dpu_stand_in MODULE dpu/stand_in.c)
target_include_directories(dpu_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(dpu_stand_in PRIVATE membound_static)
target_link_options(dpu_stand_in PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
