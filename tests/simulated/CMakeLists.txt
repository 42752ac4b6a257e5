# The simulated runtime is written to the real header, so it needs the toolkit.
if(NOT MAPLOC_HAVE_CUDA)
  return()
endif()

add_library(simulated_cuda OBJECT capture.c copies.c machine.c memory.c streams.c)
target_include_directories(simulated_cuda PUBLIC ..)
target_include_directories(simulated_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(simulated_cuda PRIVATE _GNU_SOURCE)
target_compile_options(simulated_cuda PRIVATE ${MAPLOC_WARNINGS} -Wno-unused-parameter)

maploc_add_suites(simulated_cuda)

# The program, unchanged, on the GPUs that MAPLOC_SIMULATED_GPUS gives it.
if(TARGET maploc_program AND NOT CMAKE_CROSSCOMPILING)
  get_target_property(sources maploc_program SOURCES)
  # Built as without libcurl, so that this is tested too.
  add_executable(maploc_simulated ${sources} ${PROJECT_SOURCE_DIR}/src/remote/absent.c
                 ${PROJECT_SOURCE_DIR}/src/remote/location.c)
  target_include_directories(maploc_simulated PRIVATE ${PROJECT_SOURCE_DIR}/src/cli)
  target_link_libraries(maploc_simulated PRIVATE maploc_internal simulated_cuda)
  add_test(NAME simulated_program
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/program.py
                   $<TARGET_FILE:maploc_simulated> ${PROJECT_SOURCE_DIR}/tests/fixtures)
endif()
