# Each test talks only to servers that it starts on loopback.
if(NOT MAPLOC_HAVE_REMOTE OR CMAKE_CROSSCOMPILING)
  return()
endif()
set(python Python3::Interpreter -B)
set(here ${CMAKE_CURRENT_SOURCE_DIR})

add_executable(remote_threads_test threads_test.cpp)
target_compile_options(remote_threads_test PRIVATE ${MAPLOC_WARNINGS} -O0)
target_link_libraries(remote_threads_test PRIVATE maploc::remote PkgConfig::CMOCKA Threads::Threads)

# Only the allocations of libmaploc-remote's own code are wrapped.
add_executable(remote_site_test site_test.c)
target_include_directories(remote_site_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(remote_site_test PRIVATE maploc_remote_objects maploc PkgConfig::CMOCKA)
foreach(call malloc calloc realloc strdup free)
  target_link_options(remote_site_test PRIVATE LINKER:--wrap=${call})
endforeach()

foreach(name threads site)
  add_test(NAME remote_${name}_test COMMAND ${python} ${here}/server.py $<TARGET_FILE:remote_${name}_test>)
endforeach()

set(suites loading convert faults secrets real_servers)
if(ML_HAVE_ZSTD IN_LIST MAPLOC_DEFINITIONS)
  list(APPEND suites compressed)
endif()
foreach(name ${suites})
  add_test(NAME remote_${name}_test COMMAND ${python} ${here}/${name}_test.py)
  set_property(TEST remote_${name}_test PROPERTY ENVIRONMENT MAPLOC=$<TARGET_FILE:maploc_program>)
endforeach()
set_property(TEST remote_real_servers_test PROPERTY LABELS slow)
if(TARGET mpi_loopback AND MAPLOC_TORCH_PYTHON)
  set_property(TEST remote_real_servers_test APPEND PROPERTY ENVIRONMENT
               EXAMPLES_BIN=$<TARGET_FILE_DIR:example_mpi_layer> EXAMPLES_MPIRUN=${MPIEXEC_EXECUTABLE}
               EXAMPLES_LOOPBACK=$<TARGET_FILE:mpi_loopback> MAPLOC_TORCH_PYTHON=${MAPLOC_TORCH_PYTHON})
endif()
