# The cases in cases/ are linked twice: with the simulated runtime for CTest, and with the real one
# for tests/gpu.sh. The *_test.c here need what only the simulator can do or see.
if(NOT MAPLOC_HAVE_CUDA)
  return()
endif()

add_library(gpu_support OBJECT gpu.c)
target_include_directories(gpu_support SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpu_support PUBLIC test_support)

add_library(gpu_simulated_rig OBJECT rig_simulated.c)
target_link_libraries(gpu_simulated_rig PUBLIC gpu_support)
set(simulated gpu_support gpu_simulated_rig simulated_cuda)

file(GLOB cases CONFIGURE_DEPENDS cases/*.c)
add_library(gpu_cases OBJECT ${cases})
target_link_libraries(gpu_cases PUBLIC gpu_support)
if(MAPLOC_DLPACK_INCLUDE)
  target_include_directories(gpu_cases SYSTEM PRIVATE ${MAPLOC_DLPACK_INCLUDE})
  target_compile_definitions(gpu_cases PRIVATE HAVE_DLPACK)
endif()

add_executable(gpu_cases_simulated)
target_link_libraries(gpu_cases_simulated PRIVATE gpu_cases ${simulated})
add_test(NAME gpu_cases_simulated COMMAND gpu_cases_simulated)

add_executable(gpu_cases_real rig_real.c)
target_link_libraries(gpu_cases_real PRIVATE gpu_cases gpu_support ${MAPLOC_CUDA_RUNTIME} ${CMAKE_DL_LIBS})

maploc_add_suites(${simulated})
target_link_options(gpu_broken_wait_test PRIVATE LINKER:--wrap=cudaEventSynchronize,--wrap=cudaStreamSynchronize)
target_link_options(gpu_costs_test PRIVATE LINKER:--wrap=pthread_create,--wrap=pread64)
