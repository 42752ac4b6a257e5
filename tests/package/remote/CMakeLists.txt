# A user's project that links the installed libmaploc-remote, shared and static.
cmake_minimum_required(VERSION 3.18)
project(remote_consumer LANGUAGES C)

find_package(maploc 1 REQUIRED COMPONENTS remote)
foreach(library remote remote_static)
  add_executable(${library} main.c)
  target_link_libraries(${library} PRIVATE maploc::${library})
endforeach()
