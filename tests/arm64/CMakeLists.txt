# The checks of tests/kernels on emulated arm64 cores, as a project of its own that needs no
# library for arm64 but libc. `make test-arm64` runs it.
cmake_minimum_required(VERSION 3.21)
set(CMAKE_TOOLCHAIN_FILE ${CMAKE_CURRENT_LIST_DIR}/../../cmake/arm64-toolchain.cmake)
project(membound_arm64_checks LANGUAGES C)

set(root ${PROJECT_SOURCE_DIR}/../..)
set(MEMBOUND_WERROR ON)
include(${root}/cmake/Flags.cmake)
include(${root}/cmake/KernelSets.cmake)
membound_add_kernels(kernels)

file(GLOB sources CONFIGURE_DEPENDS ${root}/src/codec/*.c ${root}/src/kernels/*.c)
list(FILTER sources EXCLUDE REGEX "/kernels/dispatch.c$")
add_library(kernels STATIC ${sources} ${kernels_objects} ${root}/src/base/error.c
            ${root}/src/platform/cpu.c)
target_include_directories(kernels PUBLIC ${root}/src ${root}/include)
membound_optimise_kernels(kernels "${MEMBOUND_QUICK_KERNELS}")
# What is never called stays out, and so does all that it would need.
target_compile_options(kernels PRIVATE -ffunction-sections)
target_link_libraries(kernels PUBLIC -static -Wl,--gc-sections m)

file(GLOB checks CONFIGURE_DEPENDS ${root}/tests/kernels/*.c)
add_executable(kernel_checks ${checks} ${root}/tests/c/inputs.c ${root}/tests/c/reference.c)
add_executable(one_call one_call.c)
foreach(program IN ITEMS kernel_checks one_call)
  target_compile_options(${program} PRIVATE -O1)
  target_link_libraries(${program} PRIVATE kernels)
endforeach()

# Each set runs on the oldest core that has it, which must also be the one that it chooses.
enable_testing()
function(check_on core best)
  add_test(NAME ${core} COMMAND kernel_checks --chosen ${best} ${best} ${ARGN})
  set_tests_properties(${core} PROPERTIES ENVIRONMENT QEMU_CPU=${core})
endfunction()
check_on(cortex-a53 neon scalar)
check_on(neoverse-n1 dotprod)
check_on(max i8mm)
