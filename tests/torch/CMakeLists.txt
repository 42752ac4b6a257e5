# Real PyTorch loads and runs what `maploc remap` and `maploc convert` write.
if(NOT MAPLOC_TORCH_PYTHON OR NOT TARGET maploc_program)
  return()
endif()

add_test(NAME torch_remap
         COMMAND ${MAPLOC_TORCH_PYTHON} -B -m unittest discover -v -p "*_test.py"
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(torch_remap PROPERTIES
                     LABELS torch ENVIRONMENT "MAPLOC_PROGRAM=$<TARGET_FILE:maploc_program>")
