/* What CUDA's allocator does. A build without CUDA needs it too, to plan for made-up GPUs. */
#ifndef ML_DEVICE_CUDA_GRANULARITY_H
#define ML_DEVICE_CUDA_GRANULARITY_H

/* cudaMalloc aligns to 256 bytes, and rounds a request of more than 1 MiB up to 2 MiB pages. */
#define ML_CUDA_GRANULARITY                                                                        \
    { .alignment = 256, .small_bytes = 1 << 20, .page_bytes = 2 << 20 }

#endif
