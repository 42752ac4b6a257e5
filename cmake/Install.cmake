# Install rules, the CMake package and the pkg-config files. The installed tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/maploc)
set(generated ${PROJECT_BINARY_DIR}/package)

install(TARGETS maploc maploc_static EXPORT maploc INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(MAPLOC_HAVE_REMOTE)
  install(TARGETS maploc_remote maploc_remote_static EXPORT maploc)
  install(DIRECTORY include/maploc TYPE INCLUDE)
else()
  install(DIRECTORY include/maploc TYPE INCLUDE REGEX "/maploc/(cpp/)?remote[.]h(pp)?$" EXCLUDE)
endif()
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/libmaploc RENAME copyright)
if(TARGET maploc_program)
  install(TARGETS maploc_program)
  install(FILES docs/maploc.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

# What the static library needs after it: names, and the folders that are not the system's. A
# module's own dependencies are listed only where it comes as an archive. Debian's libzip does not,
# and its .pc file names libraries that libzip-dev does not install.
set(static_names)
set(static_folders)
foreach(module ${MAPLOC_MODULES})
  list(GET ${module}_LIBRARIES 0 name)
  if(EXISTS "${${module}_LIBDIR}/lib${name}.a")
    string(APPEND module _STATIC)
  endif()
  list(APPEND static_names ${${module}_LIBRARIES})
  list(APPEND static_folders ${${module}_LIBRARY_DIRS})
endforeach()
set(system_names pthread m)
if(MAPLOC_HAVE_CUDA)
  string(REPLACE "CUDA::" "" name ${MAPLOC_CUDA_RUNTIME})
  get_filename_component(folder ${CUDA_${name}_LIBRARY} DIRECTORY)
  list(APPEND static_names ${name})
  list(APPEND static_folders ${folder})
  list(APPEND system_names ${CMAKE_DL_LIBS} rt)
endif()
list(REMOVE_DUPLICATES static_folders)
list(REMOVE_ITEM static_folders "" ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})

set(curl_flags ${MAPLOC_LIBCURL_LDFLAGS})
if(MAPLOC_LIBCURL_LINK_LIBRARIES MATCHES "[.]a$")
  set(curl_flags ${MAPLOC_LIBCURL_STATIC_LDFLAGS})
endif()

install(EXPORT maploc NAMESPACE maploc:: FILE maploc-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/maploc-config.cmake.in ${generated}/maploc-config.cmake @ONLY)
write_basic_package_version_file(${generated}/maploc-config-version.cmake
                                 VERSION ${MAPLOC_VERSION} COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/maploc-config.cmake ${generated}/maploc-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM static_folders PREPEND -L OUTPUT_VARIABLE folder_flags)
set(name_flags ${static_names} ${system_names})
list(TRANSFORM name_flags PREPEND -l)
string(JOIN " " static_flags ${folder_flags} ${name_flags})

function(maploc_install_pc name libs private_libs)
  configure_file(cmake/maploc.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
maploc_install_pc(maploc "-L\${libdir} -lmaploc" "${static_flags}")
# Even with --static, -lmaploc takes the shared library where both are installed.
maploc_install_pc(maploc-static "\${libdir}/libmaploc.a ${static_flags}" "")
if(MAPLOC_HAVE_REMOTE)
  string(JOIN " " remote_flags ${curl_flags} ${static_flags})
  maploc_install_pc(maploc-remote "-L\${libdir} -lmaploc-remote -lmaploc" "${remote_flags}")
  # Without a flag between them, pkgconf joins two paths and no longer escapes their spaces.
  set(archives "\${libdir}/libmaploc-remote.a -L\${libdir} \${libdir}/libmaploc.a")
  maploc_install_pc(maploc-remote-static "${archives} ${remote_flags}" "")
endif()
