# The Python package against PyTorch. wheel.sh tests it as it is installed.
if(NOT MAPLOC_TORCH_PYTHON)
  # Nothing builds it then, but clang-tidy finds out how it would be built.
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  if(Python_FOUND)
    add_subdirectory(${PROJECT_SOURCE_DIR}/src/python package EXCLUDE_FROM_ALL)
  endif()
  return()
endif()

set(Python_EXECUTABLE ${MAPLOC_TORCH_PYTHON})
add_subdirectory(${PROJECT_SOURCE_DIR}/src/python package)

add_test(NAME python_package
         COMMAND ${MAPLOC_TORCH_PYTHON} -B -m unittest discover -p "*_test.py"
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python_package PROPERTIES
                     LABELS torch ENVIRONMENT "PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}/package")
