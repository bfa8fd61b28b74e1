# llama.cpp for the processor at hand, and the program that times it. LLAMA_SOURCE names its source.
cmake_minimum_required(VERSION 3.18)
project(bench-llama C CXX)

set(CMAKE_BUILD_TYPE Release)
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(GGML_NATIVE ON CACHE BOOL "")
add_subdirectory(${LLAMA_SOURCE} llama EXCLUDE_FROM_ALL)

add_executable(bench-llama main.cpp model.cpp linear.cpp)
target_compile_features(bench-llama PRIVATE cxx_std_17)
target_link_libraries(bench-llama PRIVATE llama)
