set(remote_parsers location.c scan.c texts.c) # these need no libcurl
list(TRANSFORM remote_parsers PREPEND ${PROJECT_SOURCE_DIR}/src/remote/)
add_library(fuzz_support STATIC exercise.c input.c ${remote_parsers})
target_link_libraries(fuzz_support PUBLIC test_support PkgConfig::LIBZIP)

add_custom_target(fuzzers)
foreach(program container pickle shards distributed json policy remap replies)
  add_executable(replay_${program} ${program}.c replay.c)
  target_link_libraries(replay_${program} PRIVATE fuzz_support maploc_internal ${MAPLOC_CUDA_RUNTIME})
  if(MAPLOC_SANITIZE MATCHES "fuzzer")
    add_executable(fuzz_${program} ${program}.c)
    target_link_libraries(fuzz_${program} PRIVATE fuzz_support maploc_internal ${MAPLOC_CUDA_RUNTIME})
    target_link_options(fuzz_${program} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${program})
  endif()
endforeach()

add_test(NAME fuzz_replay COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/fuzz.py replay
         $<TARGET_FILE_DIR:replay_container>)
maploc_add_suites(fuzz_support maploc_internal ${MAPLOC_CUDA_RUNTIME})
