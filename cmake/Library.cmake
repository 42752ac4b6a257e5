# The shared and the static library, from one set of objects. Remote.cmake uses the functions too.

# Link-time optimisation would leave no symbol table for objcopy to edit below. A section for each
# function lets --gc-sections drop what a program does not call.
function(maploc_compile_as_library target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        C_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
  target_compile_options(${target} PRIVATE ${MAPLOC_WARNINGS} -fno-lto -ffunction-sections)
  if(MAPLOC_ASSERTS)
    target_compile_options(${target} PRIVATE -UNDEBUG)
  endif()
  target_compile_definitions(${target} PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64)
endfunction()

function(maploc_add_shared target objects name)
  add_library(${target} SHARED $<TARGET_OBJECTS:${objects}>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
                        VERSION ${MAPLOC_VERSION} SOVERSION ${MAPLOC_VERSION_MAJOR}
                        INSTALL_RPATH_USE_LINK_PATH ON)
  if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}")
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
    # Clang leaves a sanitizer's runtime for the program to link.
    if(top_level AND NOT MAPLOC_SANITIZE AND NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
      target_link_options(${target} PRIVATE LINKER:--no-undefined)
    endif()
  endif()
endfunction()

# Visibility means nothing in an archive. Joined into one object, the files need no global ml_*
# symbol, so none can clash with a program's own.
function(maploc_add_archive target objects name)
  if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND CMAKE_LINKER AND CMAKE_OBJCOPY)
    set(joined ${PROJECT_BINARY_DIR}/${CMAKE_CFG_INTDIR}/${name}.o)
    add_custom_command(OUTPUT ${joined}
      COMMAND ${CMAKE_LINKER} -r -o ${joined} $<TARGET_OBJECTS:${objects}>
      COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-symbol=ml_* ${joined}
      DEPENDS ${objects} $<TARGET_OBJECTS:${objects}>
      COMMENT "Hiding the internal symbols of lib${name}.a"
      COMMAND_EXPAND_LISTS VERBATIM)
    add_library(${target} STATIC ${joined})
  else()
    add_library(${target} STATIC $<TARGET_OBJECTS:${objects}>)
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
endfunction()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
list(FILTER library_sources EXCLUDE REGEX "^src/(cli|python|remote)/")
if(MAPLOC_HAVE_CUDA)
  list(REMOVE_ITEM library_sources src/device/cuda_absent.c)
else()
  list(REMOVE_ITEM library_sources src/device/cuda.c)
endif()

add_library(maploc_objects OBJECT ${library_sources})
maploc_compile_as_library(maploc_objects)
target_include_directories(maploc_objects BEFORE PUBLIC include src)
target_compile_definitions(maploc_objects PRIVATE ${MAPLOC_DEFINITIONS})
target_link_libraries(maploc_objects PUBLIC ${MAPLOC_LIBRARIES})
if(MAPLOC_HAVE_CUDA)
  target_include_directories(maploc_objects SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
endif()

maploc_add_shared(maploc maploc_objects maploc)
maploc_add_archive(maploc_static maploc_objects maploc)
set_target_properties(maploc_static PROPERTIES EXPORT_NAME static)

foreach(target maploc maploc_static)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # The installed package finds these again on the machine that uses it.
  foreach(library ${MAPLOC_LIBRARIES} ${MAPLOC_CUDA_RUNTIME})
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${library}>)
  endforeach()
endforeach()

add_library(maploc::maploc ALIAS maploc)
add_library(maploc::static ALIAS maploc_static)
