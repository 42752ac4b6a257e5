# Faults are injected by taking over glibc's allocator and wrapping the library's system calls.
include(CheckFunctionExists)
check_function_exists(__libc_malloc MAPLOC_HAVE_GLIBC_MALLOC)
if(NOT MAPLOC_HAVE_GLIBC_MALLOC)
  return()
endif()

add_library(faults_support OBJECT fault.c heap.c system.c trial.c)
target_link_libraries(faults_support PUBLIC test_support)
# A sanitizer allocates before it is ready to watch.
set_source_files_properties(fault.c heap.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-builtin")
foreach(call mmap64 munmap pthread_create pthread_join open64 openat64 fstat64 pread64 preadv64 read
        preadv64v2 write fsync linkat mkdirat renameat)
  target_link_options(faults_support PUBLIC LINKER:--wrap=${call})
endforeach()

if(MAPLOC_HAVE_CUDA)
  target_compile_definitions(faults_support PUBLIC SIMULATED_GPUS)
  maploc_add_suites(faults_support simulated_cuda)
else()
  maploc_add_suites(faults_support)
endif()
