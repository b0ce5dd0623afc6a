cmake_minimum_required(VERSION 3.16)
project(deltastep_consumer CXX)

find_package(deltastep 0.1 REQUIRED)
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 14)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

foreach(kind shared static)
  add_executable(model_${kind} model.cpp)
  target_link_libraries(model_${kind} deltastep::${kind} Threads::Threads)
endforeach()
