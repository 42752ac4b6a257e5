# The scripts start the examples themselves, without an emulator.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

# Adds examples_NAME, which runs SCRIPT_test.py, or the given classes of it, on the built examples.
function(add_example_test name python script)
  add_test(NAME examples_${name}
           COMMAND ${python} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.py ${ARGN})
  set_property(TEST examples_${name} PROPERTY ENVIRONMENT EXAMPLES_BIN=$<TARGET_FILE_DIR:predict>)
endfunction()

add_example_test(output ${Python3_EXECUTABLE} examples Placement HotReload Predict Cpp
                 TorchScriptDevices)

if(TARGET example_dlpack)
  add_example_test(dlpack ${Python3_EXECUTABLE} examples DLPack)
endif()

# Open MPI is not built for ThreadSanitizer.
if(TARGET example_mpi_layer AND MPIEXEC_EXECUTABLE AND NOT MAPLOC_SANITIZE MATCHES thread)
  add_library(mpi_loopback MODULE loopback.c)
  target_compile_definitions(mpi_loopback PRIVATE _DEFAULT_SOURCE)
  target_compile_options(mpi_loopback PRIVATE ${MAPLOC_WARNINGS} -fno-sanitize=all)
  target_link_options(mpi_loopback PRIVATE -fno-sanitize=all)
  add_dependencies(example_mpi_layer mpi_loopback)
  set(mpirun EXAMPLES_MPIRUN=${MPIEXEC_EXECUTABLE} EXAMPLES_LOOPBACK=$<TARGET_FILE:mpi_loopback>)
  add_example_test(mpi ${Python3_EXECUTABLE} mpi)
  set_property(TEST examples_mpi APPEND PROPERTY ENVIRONMENT ${mpirun})
endif()

if(MAPLOC_TORCH_PYTHON AND TARGET example_resnet18)
  add_example_test(resnet ${MAPLOC_TORCH_PYTHON} resnet)
  set_property(TEST examples_resnet PROPERTY LABELS torch)
endif()

if(TARGET example_llama)
  add_example_test(llama ${Python3_EXECUTABLE} llama)
  set_property(TEST examples_llama APPEND PROPERTY ENVIRONMENT ${mpirun})
  if(TARGET maploc::remote)
    set_property(TEST examples_llama APPEND PROPERTY ENVIRONMENT EXAMPLES_REMOTE=1)
  endif()
endif()

if(MAPLOC_TORCH_PYTHON AND TARGET example_llama AND TARGET maploc_program)
  add_example_test(transformers ${MAPLOC_TORCH_PYTHON} transformers)
  set_property(TEST examples_transformers PROPERTY LABELS torch)
  set_property(TEST examples_transformers APPEND PROPERTY ENVIRONMENT ${mpirun}
               MAPLOC=$<TARGET_FILE:maploc_program>)
endif()

if(MAPLOC_TORCH_PYTHON AND MAPLOC_INSTALL AND NOT MAPLOC_SANITIZE)
  add_example_test(libtorch ${MAPLOC_TORCH_PYTHON} libtorch)
  set_property(TEST examples_libtorch PROPERTY LABELS torch)
  set_property(TEST examples_libtorch APPEND PROPERTY ENVIRONMENT
               EXAMPLES_CMAKE=${CMAKE_COMMAND} EXAMPLES_BUILD=${PROJECT_BINARY_DIR})
endif()

# The same sources again, on two simulated GPUs.
if(NOT MAPLOC_HAVE_CUDA OR NOT EXAMPLES_CUBLAS_INCLUDE)
  return()
endif()

set(examples ${PROJECT_SOURCE_DIR}/examples)
file(GLOB common_sources CONFIGURE_DEPENDS ${examples}/common/*.c)
add_library(simulated_example_common STATIC ${common_sources} simulated_cublas.c)
target_compile_definitions(simulated_example_common PRIVATE HAVE_CUBLAS)
target_link_libraries(simulated_example_common PUBLIC maploc_internal)

set(programs ${CMAKE_CURRENT_BINARY_DIR}/simulated)
set(on_simulator EXAMPLES_BIN=${programs} MAPLOC_SIMULATED_GPUS=1024,1024)
function(add_simulated_example name)
  add_executable(simulated_example_${name} ${examples}/${name}.c)
  set_target_properties(simulated_example_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${programs})
  target_link_libraries(simulated_example_${name} PRIVATE simulated_example_common simulated_cuda ${ARGN})
endfunction()

foreach(name predict callback map_none map_string map_device map_dict map_callback size_and_layer
             topology config_fallback mixed_precision progressive)
  add_simulated_example(${name})
endforeach()
add_example_test(simulated ${Python3_EXECUTABLE} examples Placement Predict)
set_property(TEST examples_simulated PROPERTY ENVIRONMENT ${on_simulator})

if(mpirun)
  find_package(MPI QUIET REQUIRED COMPONENTS C)
  add_simulated_example(mpi_layer MPI::MPI_C)
  add_example_test(simulated_mpi ${Python3_EXECUTABLE} mpi Mpi.test_ranks_compute_what_pytorch_does)
  set_property(TEST examples_simulated_mpi PROPERTY ENVIRONMENT ${on_simulator} ${mpirun})
endif()
