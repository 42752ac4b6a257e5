# A user's project in one language, C or CXX, that takes libmaploc in the way that VIA names and
# builds the program EXAMPLE against both libraries.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES ${LANGUAGE})

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)

function(describe_settings result)
  foreach(name CMAKE_BUILD_TYPE CMAKE_${LANGUAGE}_FLAGS CMAKE_EXE_LINKER_FLAGS CMAKE_C_EXTENSIONS
          CMAKE_CXX_EXTENSIONS CMAKE_POSITION_INDEPENDENT_CODE CMAKE_RUNTIME_OUTPUT_DIRECTORY
          CMAKE_EXPORT_COMPILE_COMMANDS CMAKE_PROJECT_VERSION CMAKE_INSTALL_LIBDIR CMAKE_MODULE_PATH
          BUILD_SHARED_LIBS BUILD_TESTING CPACK_SOURCE_TGZ ZLIB_FOUND LIBZIP_FOUND JANSSON_FOUND)
    string(APPEND text "${name}=${${name}}\n")
  endforeach()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

describe_settings(before)
if(VIA STREQUAL "find_package")
  find_package(maploc 1 REQUIRED)
  # As when two parts of one project ask, one of them written for the first release.
  find_package(maploc 1.0 REQUIRED)
elseif(VIA STREQUAL "add_subdirectory")
  add_subdirectory(${LOCATION} maploc)
else()
  include(FetchContent)
  FetchContent_Declare(maploc GIT_REPOSITORY ${LOCATION} GIT_TAG main)
  FetchContent_MakeAvailable(maploc)
endif()
describe_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "libmaploc changed our settings from\n${before}to\n${after}")
endif()

if(NOT VIA STREQUAL "find_package")
  get_directory_property(folders DIRECTORY ${maploc_SOURCE_DIR} SUBDIRECTORIES)
  get_directory_property(targets DIRECTORY ${maploc_SOURCE_DIR} BUILDSYSTEM_TARGETS)
  if(folders OR NOT targets STREQUAL "maploc_objects;maploc;maploc_static")
    message(FATAL_ERROR "libmaploc brought more than its libraries: ${targets} ${folders}")
  endif()
endif()

set_source_files_properties(${EXAMPLE} PROPERTIES LANGUAGE ${LANGUAGE})
foreach(library maploc static)
  add_executable(${LANGUAGE}_${library} ${EXAMPLE})
  target_compile_options(${LANGUAGE}_${library} PRIVATE -Wall -Wextra -Wpedantic -Werror)
  target_link_libraries(${LANGUAGE}_${library} PRIVATE maploc::${library})
endforeach()
