set(fixtures ${PROJECT_SOURCE_DIR}/tests/fixtures)
set(check ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check.py $<TARGET_FILE:maploc_program>)
add_test(NAME corpus_fixtures COMMAND ${check} ${fixtures}/made ${fixtures}/rare ${fixtures}/old
                                      ${fixtures}/exported ${fixtures}/refused
                                      ${fixtures}/map_location.json)

# Checkpoints from other projects cannot be kept in this one; they may lie beside the checkout.
set(outside ${PROJECT_SOURCE_DIR}/../shared/corpus)
if(EXISTS ${outside}/real)
  add_test(NAME corpus_outside COMMAND ${check} ${outside}/made ${outside}/real
                                       ${outside}/map_location.json)
endif()
file(GLOB exported_outside ${outside}/modern/*.pt2 ${outside}/modern/real/*.pt2)
if(exported_outside)
  add_test(NAME corpus_outside_pt2 COMMAND ${check} ${exported_outside})
endif()

add_compile_definitions(${MAPLOC_DEFINITIONS})
add_library(corpus_scratch OBJECT scratch.c)
target_link_libraries(corpus_scratch PRIVATE test_support)
maploc_add_suites(corpus_scratch ${MAPLOC_CUDA_RUNTIME})
