add_library(format_forge STATIC forge.c laid_out.c)
target_link_libraries(format_forge PUBLIC test_support maploc_internal)
maploc_add_suites(format_forge maploc_internal ${MAPLOC_CUDA_RUNTIME})
