# libmaploc-remote, shared and static, where libcurl is found. Without it only the static one is
# made, for the program: it opens paths, and says of a URL what to install. It is not installed.
get_target_property(library_sources maploc_objects SOURCES)
list(FILTER library_sources EXCLUDE REGEX "^src/remote/")
set_target_properties(maploc_objects PROPERTIES SOURCES "${library_sources}")

function(maploc_compile_as_library objects)
  set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_compile_options(${objects} PRIVATE ${MAPLOC_WARNINGS})
  target_compile_definitions(${objects} PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64)
endfunction()
function(maploc_add_archive target objects name)
  add_library(${target} STATIC $<TARGET_OBJECTS:${objects}>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
endfunction()
function(maploc_add_shared target objects name)
  add_library(${target} SHARED $<TARGET_OBJECTS:${objects}>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
                        VERSION ${MAPLOC_VERSION} SOVERSION ${MAPLOC_VERSION_MAJOR})
endfunction()

set(remote_sources src/remote/absent.c src/remote/location.c)
if(MAPLOC_HAVE_REMOTE)
  file(GLOB remote_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/remote/*.c)
  list(REMOVE_ITEM remote_sources src/remote/absent.c)
endif()

add_library(maploc_remote_objects OBJECT ${remote_sources})
maploc_compile_as_library(maploc_remote_objects)
target_include_directories(maploc_remote_objects BEFORE PUBLIC include)

maploc_add_archive(maploc_remote_static maploc_remote_objects maploc-remote)
set_target_properties(maploc_remote_static PROPERTIES EXPORT_NAME remote_static)
target_link_libraries(maploc_remote_static PUBLIC maploc_static)

if(MAPLOC_HAVE_REMOTE)
  target_link_libraries(maploc_remote_objects PUBLIC PkgConfig::MAPLOC_LIBCURL Threads::Threads)
  maploc_add_shared(maploc_remote maploc_remote_objects maploc-remote)
  # libmaploc is installed beside it.
  set_target_properties(maploc_remote PROPERTIES EXPORT_NAME remote INSTALL_RPATH $ORIGIN)
  target_link_libraries(maploc_remote PUBLIC maploc)
  foreach(target maploc_remote maploc_remote_static)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:PkgConfig::MAPLOC_LIBCURL>
                          $<BUILD_INTERFACE:Threads::Threads>)
  endforeach()
  add_library(maploc::remote ALIAS maploc_remote)
  add_library(maploc::remote_static ALIAS maploc_remote_static)
endif()
