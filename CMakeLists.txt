# Builds the executor's core and the stand-in driver. `pip install .` runs this through scikit-build-core.
cmake_minimum_required(VERSION 3.18)
project(tltoolkit LANGUAGES CXX)

option(TLTOOLKIT_SANITIZE "Build one library, with AddressSanitizer and UBSan" OFF)

set(core "${PROJECT_SOURCE_DIR}/tltoolkit/sim/core")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${core}/*.cc")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${core}/*.h")

# sim/native.py computes the same digest, and refuses a library that was built from other sources.
set(digests "")
foreach(file IN LISTS sources headers)
  file(SHA256 "${file}" digest)
  list(APPEND digests "${digest}")
endforeach()
list(SORT digests)
string(SHA256 digest "${digests}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources} ${headers})

function(set_up target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_definitions(${target} PRIVATE "TLT_SOURCES_DIGEST=\"${digest}\"")
  # No multiply and add may fuse unless the source says so. The two -fno flags let loops vectorise and change no value.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd ${ARGN})
  # One translation unit reads the headers once, and lets calls between files inline.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden)
endfunction()

# What gains nothing from wide vectors is compiled once for all the libraries.
set(scalar_names events interface program grid barrier_use bounds early_accesses flags flows footprint history
    lifetimes map_use mbarrier_bytes profile refills register_pool repeated_arrivals visits)
list(JOIN scalar_names "|" scalar_pattern)
set(scalar_sources ${sources})
list(FILTER scalar_sources INCLUDE REGEX "/(${scalar_pattern})\\.cc$")
list(REMOVE_ITEM sources ${scalar_sources})
add_library(scalar OBJECT ${scalar_sources})
set_target_properties(scalar PROPERTIES POSITION_INDEPENDENT_CODE ON)

function(add_core name)
  add_library(${name} MODULE ${sources})
  set_up(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE scalar)
  set_target_properties(${name} PROPERTIES PREFIX "")
  # Not inside the package, so that it is found when a checkout shadows the installed package.
  install(TARGETS ${name} DESTINATION _tltoolkit_core)
endfunction()

if(TLTOOLKIT_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  set_up(scalar -O1 -g1 -D_GLIBCXX_ASSERTIONS ${sanitizers})
  add_core(plain -O1 -g1 -D_GLIBCXX_ASSERTIONS ${sanitizers})
  target_link_options(plain PRIVATE ${sanitizers})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # sim/native.py loads the last of these that the processor can run. Few need the first, so it gets less build time.
  set_up(scalar -O2)
  add_core(plain -O2)
  add_core(x86-64-v3 -march=x86-64-v3)
  add_core(x86-64-v4 -march=x86-64-v4 -mprefer-vector-width=512)
else()
  set_up(scalar)
  add_core(plain)
endif()

function(add_stand_in name soname source)
  add_library(${name} MODULE ${source})
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_link_options(${name} PRIVATE -Wl,--as-needed,-soname,${soname} ${ARGN})
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES PREFIX "")
  install(TARGETS ${name} DESTINATION _tltoolkit_core)
endfunction()

add_stand_in(driver libcuda.so.1 "${PROJECT_SOURCE_DIR}/tltoolkit/emulation/driver/stand_in.cc")
# TVM's runtime loads only beside a library with this name and version. Its functions are those of the driver above.
foreach(major 12 13)
  set(empty "${PROJECT_BINARY_DIR}/runtime${major}")
  file(WRITE "${empty}.cc" "")
  file(WRITE "${empty}.map" "libcudart.so.${major} { local: *; };")
  add_stand_in(runtime${major} libcudart.so.${major} "${empty}.cc" "-Wl,--version-script,${empty}.map")
endforeach()

if(SKBUILD_STATE STREQUAL "editable")
  file(WRITE "${PROJECT_BINARY_DIR}/tltoolkit.pth" "${PROJECT_SOURCE_DIR}\n")
  install(FILES "${PROJECT_BINARY_DIR}/tltoolkit.pth" DESTINATION .)
endif()
