# The programs of the folder that `tests/gpu.sh bundle` makes. Only the target gpu_bundle builds them.
add_test(NAME gpu_bundle_runner COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/runner_test.py)

if(NOT MAPLOC_HAVE_CUDA OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_custom_target(gpu_bundle)
set(manifest)

# Puts a target's file at this path in the bundle.
macro(carry target path)
  add_dependencies(gpu_bundle ${target})
  string(APPEND manifest "${path} $<TARGET_FILE:${target}>\n")
endmacro()

# libmaploc.so with the simulator inside. It exports the simulator too, as the application's runtime.
set_target_properties(simulated_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_library(bundle_simulated_library SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:maploc_objects>)
set_target_properties(bundle_simulated_library PROPERTIES OUTPUT_NAME maploc
                      SOVERSION ${MAPLOC_VERSION_MAJOR})
target_include_directories(bundle_simulated_library INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(bundle_simulated_library PRIVATE simulated_cuda ${MAPLOC_LIBRARIES})

set(real_runtime ${MAPLOC_CUDA_RUNTIME} ${CMAKE_DL_LIBS})
set(real_library maploc)
set(simulated_library bundle_simulated_library)
set(real_rig bundle_real_rig)
set(simulated_rig gpu_simulated_rig)

add_library(bundle_real_rig OBJECT EXCLUDE_FROM_ALL ../rig_real.c)
target_link_libraries(bundle_real_rig PUBLIC gpu_support)
add_library(bundle_case_picker OBJECT EXCLUDE_FROM_ALL pick_cases.c)
target_link_libraries(bundle_case_picker PUBLIC gpu_support)
target_link_options(bundle_case_picker INTERFACE LINKER:--wrap=_cmocka_run_group_tests)

foreach(mode real simulated)
  set(cases gpu_cases gpu_support ${${mode}_rig} bundle_case_picker)
  add_executable(bundle_${mode}_cases EXCLUDE_FROM_ALL)
  target_link_libraries(bundle_${mode}_cases PRIVATE ${cases} ${${mode}_runtime})
  carry(bundle_${mode}_cases ${mode}/cases)

  # Takes the objects alone, since their targets would bring the static library along.
  list(TRANSFORM cases REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>")
  add_executable(bundle_${mode}_shared_cases EXCLUDE_FROM_ALL ${cases})
  target_link_libraries(bundle_${mode}_shared_cases PRIVATE $<TARGET_FILE:test_support>
                        ${${mode}_library} ${${mode}_runtime} PkgConfig::CMOCKA PkgConfig::JANSSON
                        ${MAPLOC_LIBRARIES})
  target_link_options(bundle_${mode}_shared_cases PRIVATE LINKER:--wrap=_cmocka_run_group_tests)
  add_dependencies(bundle_${mode}_shared_cases test_support)
  carry(bundle_${mode}_shared_cases ${mode}/shared_cases)
  carry(${${mode}_library} ${mode}/libmaploc.so.${MAPLOC_VERSION_MAJOR})
endforeach()
target_link_libraries(bundle_simulated_cases PRIVATE simulated_cuda)

add_executable(bundle_simulated_bench_gpu EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/bench/gpu.c)
target_compile_definitions(bundle_simulated_bench_gpu PRIVATE _GNU_SOURCE)
target_include_directories(bundle_simulated_bench_gpu SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(bundle_simulated_bench_gpu PRIVATE bundle_simulated_library PkgConfig::ZLIB)
carry(bench_gpu real/bench_gpu)
carry(bundle_simulated_bench_gpu simulated/bench_gpu)

carry(maploc_program real/maploc)
carry(maploc_simulated simulated/maploc)
foreach(mode real simulated)
  carry(bench_maploc ${mode}/bench_maploc)
  carry(bench_floor ${mode}/bench_floor)
endforeach()

if(TARGET simulated_example_predict) # only with cuBLAS's headers
  carry(predict real/predict)
  carry(simulated_example_predict simulated/predict)
endif()

if(TARGET maploc_python)
  carry(maploc_python real/_core.abi3.so)
endif()

file(GENERATE OUTPUT manifest.txt CONTENT "${manifest}")
