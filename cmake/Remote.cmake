# libmaploc-remote, shared and static, where libcurl is found. And maploc_remote_builtin, which is
# not installed, for the program: it loads libcurl at the first URL, or says what to install.
if(MAPLOC_HAVE_REMOTE)
  file(GLOB remote_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/remote/*.c)
  list(REMOVE_ITEM remote_sources src/remote/absent.c)
  add_library(maploc_remote_objects OBJECT ${remote_sources})
  maploc_compile_as_library(maploc_remote_objects)
  target_include_directories(maploc_remote_objects BEFORE PUBLIC include)
  target_link_libraries(maploc_remote_objects PUBLIC PkgConfig::MAPLOC_LIBCURL Threads::Threads)

  maploc_add_shared(maploc_remote maploc_remote_objects maploc-remote)
  maploc_add_archive(maploc_remote_static maploc_remote_objects maploc-remote)
  # libmaploc is installed beside it.
  set_target_properties(maploc_remote PROPERTIES EXPORT_NAME remote INSTALL_RPATH $ORIGIN)
  set_target_properties(maploc_remote_static PROPERTIES EXPORT_NAME remote_static)
  target_link_libraries(maploc_remote PUBLIC maploc)
  target_link_libraries(maploc_remote_static PUBLIC maploc_static)
  foreach(target maploc_remote maploc_remote_static)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:PkgConfig::MAPLOC_LIBCURL>
                          $<BUILD_INTERFACE:Threads::Threads>)
  endforeach()
  add_library(maploc::remote ALIAS maploc_remote)
  add_library(maploc::remote_static ALIAS maploc_remote_static)
endif()

if(NOT top_level AND NOT MAPLOC_PROGRAM AND NOT MAPLOC_TESTS)
  return()
endif()
add_library(maploc_remote_builtin STATIC EXCLUDE_FROM_ALL)
maploc_compile_as_library(maploc_remote_builtin)
target_link_libraries(maploc_remote_builtin PUBLIC maploc_static)
if(NOT MAPLOC_HAVE_REMOTE)
  target_sources(maploc_remote_builtin PRIVATE src/remote/absent.c src/remote/location.c)
elseif(MAPLOC_LIBCURL_LINK_LIBRARIES MATCHES "[.]so$")
  target_sources(maploc_remote_builtin PRIVATE src/remote/libcurl.c
                 $<FILTER:$<TARGET_OBJECTS:maploc_remote_objects>,EXCLUDE,/libcurl[.]c[.]>)
  target_include_directories(maploc_remote_builtin SYSTEM PRIVATE ${MAPLOC_LIBCURL_INCLUDE_DIRS})
  target_compile_definitions(maploc_remote_builtin PRIVATE
                             ML_LIBCURL_FOLDER="${MAPLOC_LIBCURL_LIBDIR}")
  target_link_libraries(maploc_remote_builtin PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
else()
  target_link_libraries(maploc_remote_builtin PRIVATE maploc_remote_objects)
endif()
