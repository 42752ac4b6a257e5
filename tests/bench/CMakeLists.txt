# The C programs of the benchmark. tests/bench/run.sh runs it.
# They link libmaploc.so, so that LD_LIBRARY_PATH can give them another commit's.
add_custom_target(bench DEPENDS maploc_program)

# add_bench(NAME LIBRARY...)
function(add_bench name)
  add_executable(bench_${name} ${name}.c)
  target_compile_definitions(bench_${name} PRIVATE _GNU_SOURCE)
  target_compile_options(bench_${name} PRIVATE ${MAPLOC_WARNINGS})
  target_link_options(bench_${name} PRIVATE LINKER:--enable-new-dtags)
  target_link_libraries(bench_${name} PRIVATE ${ARGN})
  add_dependencies(bench bench_${name})
endfunction()

foreach(name maploc convert layout scale)
  add_bench(${name} maploc)
endforeach()
if(MAPLOC_HAVE_REMOTE)
  add_bench(remote maploc::remote PkgConfig::MAPLOC_LIBCURL Threads::Threads)
endif()
if(TARGET example_llama)
  add_dependencies(bench example_llama)
endif()
if(MAPLOC_HAVE_CUDA)
  add_bench(gpu maploc ${MAPLOC_CUDA_RUNTIME} PkgConfig::ZLIB)
endif()

# The floor has the library's CRC, and nothing else of it.
add_bench(floor ${MAPLOC_LIBRARIES})
file(GLOB crc_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/base/crc32*.c)
target_sources(bench_floor PRIVATE ${crc_sources})
target_include_directories(bench_floor PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(bench_floor PRIVATE ${MAPLOC_DEFINITIONS})
