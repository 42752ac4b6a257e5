maploc_add_suites(maploc_internal ${MAPLOC_CUDA_RUNTIME})

add_executable(json_dump json_dump.c)
target_link_libraries(json_dump PRIVATE maploc_internal ${MAPLOC_CUDA_RUNTIME})
add_test(NAME base_json_against_python
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/json_against_python.py
                 ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:json_dump>)
