# The C programs of the benchmark. tests/bench/run.sh runs it.
# They link libmaploc.so, so that LD_LIBRARY_PATH can give them another commit's.
foreach(name maploc scale floor)
  add_executable(bench_${name} ${name}.c)
  target_compile_definitions(bench_${name} PRIVATE _GNU_SOURCE)
  target_compile_options(bench_${name} PRIVATE ${MAPLOC_WARNINGS})
  target_link_options(bench_${name} PRIVATE LINKER:--enable-new-dtags)
endforeach()
target_link_libraries(bench_maploc PRIVATE maploc)
target_link_libraries(bench_scale PRIVATE maploc)
target_link_libraries(bench_floor PRIVATE Threads::Threads PkgConfig::ZLIB)
