maploc_add_suites(maploc_internal ${MAPLOC_CUDA_RUNTIME})
