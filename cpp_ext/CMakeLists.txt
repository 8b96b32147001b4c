cmake_minimum_required(VERSION 3.20)
project(edgeship LANGUAGES CXX)

option(EDGESHIP_SANITIZE "Build with the address and undefined-behaviour sanitizers")
option(EDGESHIP_EMULATED_VNNI "Emulate the AVX-512 intrinsics, to test that path on any x86 processor")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)

if(EDGESHIP_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(engine STATIC
  features.cpp images.cpp instruction_sets.cpp isa_portable.cpp network.cpp pack.cpp probes.cpp
  resample.cpp shares.cpp stack.cpp)
target_link_libraries(engine PUBLIC Threads::Threads)
target_include_directories(engine PUBLIC .)
if(NOT MSVC)
  # GCC 12's own AVX-512 headers trip its warning about uninitialised values.
  target_compile_options(engine PRIVATE -Wall -Wextra -Wno-uninitialized)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # It would carry activations from one tap to the next in scalar registers, to save free loads.
  target_compile_options(engine PRIVATE -fno-predictive-commoning)
  # It would keep each vector of sums twice, under two types, and copy between them in every loop.
  target_compile_options(engine PRIVATE -fno-tree-pre)
  # On ARM it would hoist all of a tile's loads to its start, and spill the sums to make room.
  target_compile_options(engine PRIVATE -fno-schedule-insns)
endif()

# Only these files get the wider instructions; instruction_sets.cpp asks the processor first.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT MSVC)
  target_sources(engine PRIVATE isa_avx2.cpp isa_avx512_vnni.cpp)
  target_compile_definitions(engine PRIVATE EDGESHIP_X86)
  set_source_files_properties(isa_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
  if(EDGESHIP_EMULATED_VNNI)
    target_compile_definitions(engine PRIVATE EDGESHIP_EMULATED_VNNI)
    set_source_files_properties(isa_avx512_vnni.cpp PROPERTIES
      INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/tests/emulated COMPILE_OPTIONS -Wno-psabi)
  else()
    set_source_files_properties(isa_avx512_vnni.cpp PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mavx512vnni")
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND NOT MSVC)
  target_sources(engine PRIVATE isa_neon.cpp isa_neon_dot.cpp)
  target_compile_definitions(engine PRIVATE EDGESHIP_ARM)
  set_source_files_properties(isa_neon_dot.cpp PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

if(SKBUILD)
  find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native bindings.cpp)
  target_link_libraries(_native PRIVATE engine)
  install(TARGETS _native LIBRARY DESTINATION edgeship)
  install(DIRECTORY cuda DESTINATION edgeship)  # NVRTC compiles these for the GPU at hand
else()
  add_executable(replay tests/replay.cpp)
  target_link_libraries(replay PRIVATE engine)
endif()
