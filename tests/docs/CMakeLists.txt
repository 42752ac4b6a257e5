set(compile_blocks ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/compile_blocks.py
    --cc ${CMAKE_C_COMPILER} --cxx ${CMAKE_CXX_COMPILER})

add_test(NAME docs_blocks COMMAND ${compile_blocks} --include ${CUDAToolkit_INCLUDE_DIRS})

add_test(NAME docs_links COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/links_test.py)

add_test(NAME docs_reference COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/reference_test.py)

add_test(NAME docs_wrong_block COMMAND ${compile_blocks} ${CMAKE_CURRENT_SOURCE_DIR}/wrong_call.md)
set_tests_properties(docs_wrong_block PROPERTIES PASS_REGULAR_EXPRESSION "wrong_call.md:4:.*1 failed")
