# With the toolkit, the suites fill simulated GPUs as well as the host.
if(MAPLOC_HAVE_CUDA)
  add_compile_definitions(SIMULATED_GPUS)
  maploc_add_suites(gpu_support simulated_cuda gpu_simulated_rig)
else()
  maploc_add_suites()
endif()
target_link_options(transfer_caching_test PRIVATE
                    LINKER:--wrap=ml_os_is_cold,--wrap=ml_os_read_text,--wrap=ml_os_read_at,--wrap=pthread_create)
