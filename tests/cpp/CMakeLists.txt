enable_language(CXX)

set(strict -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion -Wold-style-cast
    -Wcast-qual -Wzero-as-null-pointer-constant -Wnon-virtual-dtor -Wextra-semi -Wundef)

add_executable(cpp_wrapper_test wrapper_test.cpp)
set_target_properties(cpp_wrapper_test PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
target_compile_definitions(cpp_wrapper_test PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
# Optimising it would take longer than all of its cases.
target_compile_options(cpp_wrapper_test PRIVATE ${strict} -O0)
target_link_libraries(cpp_wrapper_test PRIVATE maploc Threads::Threads)
add_test(NAME cpp_wrapper_test COMMAND cpp_wrapper_test)

# The header must also suit the compiler that this build does not use, and C++20.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  find_program(MAPLOC_OTHER_CXX clang++)
else()
  find_program(MAPLOC_OTHER_CXX g++)
endif()
if(MAPLOC_OTHER_CXX)
  add_test(NAME cpp_other_compiler
           COMMAND ${MAPLOC_OTHER_CXX} -std=c++20 -fsyntax-only ${strict} -Werror
                   -I${PROJECT_SOURCE_DIR}/include "-DFIXTURES=\"\""
                   ${CMAKE_CURRENT_SOURCE_DIR}/wrapper_test.cpp)
endif()
