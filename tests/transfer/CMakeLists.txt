# With the toolkit, the suites fill simulated GPUs as well as the host.
if(MAPLOC_HAVE_CUDA)
  add_compile_definitions(SIMULATED_GPUS)
  maploc_add_suites(gpu_support simulated_cuda gpu_simulated_rig)
else()
  maploc_add_suites()
endif()
