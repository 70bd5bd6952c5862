# Every build lists these, for clang-tidy. Those with sanitizers make the program.
file(GLOB fuzz_sources CONFIGURE_DEPENDS *.c)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz_targets PUBLIC membound_commands m)

# gcc has no libFuzzer of its own, but its sanitizers work with clang's.
file(GLOB clang_runtimes /usr/lib*/clang/*/lib/* /usr/lib*/llvm*/lib/clang/*/lib/*)
find_library(LIBFUZZER NAMES clang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR} clang_rt.fuzzer
             PATHS ${clang_runtimes})
if(MEMBOUND_SANITIZE AND (LIBFUZZER OR CMAKE_C_COMPILER_ID STREQUAL Clang))
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  target_link_options(fuzz PRIVATE LINKER:--wrap=mmap,--wrap=munmap)
  if(CMAKE_C_COMPILER_ID STREQUAL Clang)
    target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz PRIVATE ${LIBFUZZER} -l:libstdc++.so.6)
  endif()
endif()
