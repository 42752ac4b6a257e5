add_compile_definitions(${MAPLOC_DEFINITIONS})
add_library(distributed_support OBJECT folder.c)
target_link_libraries(distributed_support PRIVATE test_support)
maploc_add_suites(distributed_support ${MAPLOC_CUDA_RUNTIME})

if(NOT TARGET maploc_program)
  return()
endif()

# The fixtures, and the checkpoints from other projects that may lie beside the checkout.
set(outside ${PROJECT_SOURCE_DIR}/../shared/corpus/modern)
file(GLOB cases ${PROJECT_SOURCE_DIR}/tests/fixtures/distributed/*.expected.json
     ${outside}/real/megatron*.expected.json)
list(TRANSFORM cases REPLACE "[.]expected[.]json$" "")
if(NOT ML_HAVE_ZSTD IN_LIST MAPLOC_DEFINITIONS)
  list(FILTER cases EXCLUDE REGEX "zstd$")
endif()
add_test(NAME distributed_fixtures
         COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/tests/corpus/check.py
                 $<TARGET_FILE:maploc_program> ${cases})

# One has a tensor inside a tuple, and the other a value before its safetensors.
foreach(case dcp-one-rank dcp-safetensors)
  add_test(NAME distributed_verify_${case}
           COMMAND maploc_program verify ${PROJECT_SOURCE_DIR}/tests/fixtures/distributed/${case})
endforeach()

if(MAPLOC_TORCH_PYTHON)
  add_test(NAME distributed_against_torch
           COMMAND ${MAPLOC_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/against_torch.py
                   $<TARGET_FILE:maploc_program>)
  set_tests_properties(distributed_against_torch PROPERTIES LABELS torch)
endif()
