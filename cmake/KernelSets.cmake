# The one list of instruction sets, and how their kernels are compiled.
include_guard(GLOBAL)

set(MEMBOUND_ISAS all CACHE STRING "The instruction sets to compile, besides those they build on")
set(MEMBOUND_QUICK_KERNELS OFF CACHE STRING
    "Compile kernels in seconds, and let them run slowly: ON, or `upper` for all sets but the first")

# A set has all that its BASE has, and compiles only the FAMILIES, in src/kernels/families, that it
# does better. It NEEDS these flags of src/platform/cpu.h. A later set is preferred.
function(membound_kernel_set name)
  cmake_parse_arguments(PARSE_ARGV 1 own "" "BASE;NEEDS;LANES" "FLAGS;DEFINES;FAMILIES")
  foreach(key IN ITEMS LANES NARROWER FLAGS DEFINES LINE)
    get_property(base_${key} GLOBAL PROPERTY kernel_${own_BASE}_${key})
  endforeach()
  if(own_LANES)
    set(own_NARROWER ${own_BASE})
  else()
    set(own_LANES ${base_LANES})
    set(own_NARROWER ${base_NARROWER})
  endif()
  list(PREPEND own_FLAGS ${base_FLAGS})
  list(PREPEND own_DEFINES ${base_DEFINES})
  set(own_LINE ${base_LINE} ${name})
  foreach(key IN ITEMS BASE NEEDS LANES NARROWER FLAGS DEFINES FAMILIES LINE)
    set_property(GLOBAL PROPERTY kernel_${name}_${key} ${own_${key}})
  endforeach()
  set_property(GLOBAL APPEND PROPERTY kernel_sets ${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  membound_kernel_set(avx2 BASE scalar NEEDS MBD_CPU_AVX2 LANES 8 FLAGS -mavx2 -mfma -mf16c
                      FAMILIES lookup floats codes planes encode engram layout)
  membound_kernel_set(avx_vnni BASE avx2 NEEDS MBD_CPU_AVX_VNNI FLAGS -mavxvnni
                      DEFINES MBD_WITH_VNNI FAMILIES codes)
  # With its generic tuning, gcc spills pointers to vector registers, whose ports are the busy ones.
  membound_kernel_set(avx512 BASE avx2 NEEDS MBD_CPU_AVX512 LANES 16
                      FLAGS -mavx512f -mavx512bw -mavx512dq -mavx512vl
                            -mtune=icelake-server -mprefer-vector-width=512
                      FAMILIES lookup floats codes planes encode engram layout)
  membound_kernel_set(avx512_vnni BASE avx512 NEEDS MBD_CPU_AVX512_VNNI FLAGS -mavx512vnni
                      DEFINES MBD_WITH_VNNI FAMILIES codes)
  membound_kernel_set(avx512_popcnt BASE avx512_vnni NEEDS MBD_CPU_AVX512_POPCOUNT
                      FLAGS -mavx512vpopcntdq DEFINES MBD_WITH_POPCOUNT FAMILIES planes)
  membound_kernel_set(avx512_bf16 BASE avx512_popcnt NEEDS MBD_CPU_AVX512_BF16 FLAGS -mavx512bf16
                      DEFINES MBD_WITH_BF16 FAMILIES encode)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # gcc's first scheduler moves loads up until it has to spill, for cores that reorder them anyway.
  membound_kernel_set(neon BASE scalar NEEDS MBD_CPU_NEON LANES 4
                      FLAGS -mtune=neoverse-n1 $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>
                      FAMILIES lookup floats codes planes encode engram layout)
  membound_kernel_set(dotprod BASE neon NEEDS MBD_CPU_DOTPROD FLAGS -march=armv8.2-a+dotprod
                      DEFINES MBD_WITH_DOTPROD FAMILIES codes)
  membound_kernel_set(i8mm BASE dotprod NEEDS MBD_CPU_I8MM FLAGS -march=armv8.2-a+dotprod+i8mm
                      DEFINES MBD_WITH_I8MM FAMILIES codes)
endif()

# The sets that are named, with those they build on, in the order of the list. `first` names
# the one that builds on the scalar reference.
function(membound_choose_sets result)
  get_property(known GLOBAL PROPERTY kernel_sets)
  set(unwanted ${known})
  foreach(name IN LISTS ARGN)
    if(name STREQUAL all)
      set(unwanted "")
    elseif(name STREQUAL first)
      list(SUBLIST known 0 1 first)
      list(REMOVE_ITEM unwanted "" ${first})
    elseif(name IN_LIST known)
      get_property(line GLOBAL PROPERTY kernel_${name}_LINE)
      list(REMOVE_ITEM unwanted ${line})
    elseif(NOT name STREQUAL scalar)
      message(FATAL_ERROR "MEMBOUND_ISAS names '${name}'; the choices are all;first;scalar;${known}")
    endif()
  endforeach()
  list(REMOVE_ITEM known "" ${unwanted})
  set(${result} ${known} PARENT_SCOPE)
endfunction()

function(membound_add_kernel_objects target source)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  add_library(${target} OBJECT ${root}/src/kernels/${source})
  target_include_directories(${target} PRIVATE ${root}/src ${root}/include)
endfunction()

function(membound_optimise_kernels target quick)
  if(quick)
    target_compile_definitions(${target} PRIVATE MBD_QUICK_TO_COMPILE)
    target_compile_options(${target} PRIVATE -O1 -fno-inline -Wno-maybe-uninitialized
                           $<$<C_COMPILER_ID:Clang>:-Wno-unknown-warning-option -Wno-pass-failed>)
  elseif(NOT MEMBOUND_SANITIZE)
    # Each loop is inlined once for each format, which is vast until the optimiser has pruned it.
    target_compile_options(${target} PRIVATE -O3)
  elseif(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # Checks as calls compile several times faster. Those of pointers add little to ASan's here.
    target_compile_options(${target} PRIVATE --param=asan-instrumentation-with-call-threshold=0
                           -fno-sanitize-address-use-after-scope
                           -fno-sanitize=null,alignment,object-size,pointer-overflow)
  endif()
endfunction()

# Makes a target for each family of a set, and lists them. Further arguments replace the set's
# compiler flags, which only these targets get, so that the rest runs on any CPU.
function(membound_add_families result prefix name quick)
  foreach(key IN ITEMS BASE LANES NARROWER FLAGS DEFINES FAMILIES)
    get_property(${key} GLOBAL PROPERTY kernel_${name}_${key})
  endforeach()
  if(ARGN)
    set(FLAGS ${ARGN})
  endif()
  set(targets "")
  foreach(family IN LISTS FAMILIES)
    set(target ${prefix}_${name}_${family})
    membound_add_kernel_objects(${target} families/${family}.c)
    target_compile_options(${target} PRIVATE ${FLAGS})
    target_compile_definitions(${target} PRIVATE ${DEFINES} MBD_ISA=${name} MBD_LANES=${LANES}
                               MBD_NARROWER=${NARROWER} MBD_FAMILY_NAME=mbd_${family}_family_${name})
    membound_optimise_kernels(${target} "${quick}")
    # clang-tidy reads each loop once, and the other sets' thin headers through two families.
    if(NOT BASE STREQUAL scalar AND NOT family MATCHES "^(layout|codes)$")
      set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
    list(APPEND targets ${target})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# Compiles MEMBOUND_ISAS and the dispatch that knows them, and lists them in <prefix>_objects.
function(membound_add_kernels prefix)
  membound_choose_sets(sets ${MEMBOUND_ISAS})
  membound_add_kernel_objects(${prefix}_dispatch dispatch.c)
  set(objects ${prefix}_dispatch)
  set(set_list "")
  set(family_list "")
  foreach(name IN LISTS sets)
    foreach(key IN ITEMS BASE NEEDS LANES FAMILIES)
      get_property(${key} GLOBAL PROPERTY kernel_${name}_${key})
    endforeach()
    string(APPEND set_list "X(${name},${BASE},${NEEDS},${LANES})")
    foreach(family IN LISTS FAMILIES)
      string(APPEND family_list "X(${name},${family})")
    endforeach()
    set(quick "${MEMBOUND_QUICK_KERNELS}")
    if(NOT quick)
      # The environment also reaches the builds that pip starts, and leaves no mark in the cache.
      set(quick "$ENV{MEMBOUND_QUICK_KERNELS}")
    endif()
    if(quick STREQUAL "upper" AND BASE STREQUAL "scalar")
      set(quick OFF)
    endif()
    membound_add_families(targets ${prefix} ${name} "${quick}")
    list(APPEND objects ${targets})
  endforeach()
  target_compile_definitions(${prefix}_dispatch PRIVATE MBD_SETS=${set_list}
                             MBD_FAMILIES=${family_list})
  list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  set(${prefix}_objects ${objects} PARENT_SCOPE)
endfunction()
