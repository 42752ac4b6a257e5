if(NOT MAPLOC_TORCH_PYTHON OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_executable(layout_runner runner.c)
target_link_libraries(layout_runner PRIVATE maploc_internal PkgConfig::JANSSON PkgConfig::ZLIB)
if(MAPLOC_HAVE_CUDA)
  target_compile_definitions(layout_runner PRIVATE HAVE_SIMULATED_GPUS)
  target_link_libraries(layout_runner PRIVATE simulated_cuda)
endif()

add_test(NAME layout_against_torch
         COMMAND ${MAPLOC_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/against_torch.py 800
                 $<TARGET_FILE:layout_runner>)
set_tests_properties(layout_against_torch PROPERTIES LABELS torch)
