# The extension module maploc._core. pip builds this folder as a project of its own, which embeds
# the library; the tests add it to theirs.
cmake_minimum_required(VERSION 3.18...3.31)

if(NOT TARGET maploc_static)
  project(maploc_python LANGUAGES C)
  set(MAPLOC_PROGRAM ON CACHE BOOL "Build the maploc program")
  set(MAPLOC_REMOTE ON CACHE BOOL "Open URLs, where libcurl is found")
  add_subdirectory(../.. library EXCLUDE_FROM_ALL)
endif()

# Naming the component keeps FindPython from looking for libpython, which a module does not link.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS core/*.c)
add_library(maploc_python MODULE ${sources})
set_target_properties(maploc_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      C_STANDARD 11 C_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/maploc)
target_include_directories(maploc_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_options(maploc_python PRIVATE ${MAPLOC_WARNINGS} -Wno-unused-parameter)
# This loads the host's libcurl at the first URL, which knows where the host's certificates are.
target_link_libraries(maploc_python PRIVATE maploc_remote_builtin)
# The module has the library to itself, whatever else the process has loaded.
target_link_options(maploc_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)

if(SKBUILD)
  add_dependencies(maploc_python maploc_program)
  install(TARGETS maploc_python DESTINATION maploc)
  install(TARGETS maploc_program DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(FILES ../../LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
else()
  # The build folder becomes one to put on PYTHONPATH.
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} maploc/*.py)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/maploc)
  foreach(module ${modules})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module}
         SYMBOLIC)
  endforeach()
endif()
