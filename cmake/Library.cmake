# The shared and the static library, from one set of objects.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
list(FILTER library_sources EXCLUDE REGEX "^src/(cli|python)/")
if(MAPLOC_HAVE_CUDA)
  list(REMOVE_ITEM library_sources src/device/cuda_absent.c)
else()
  list(REMOVE_ITEM library_sources src/device/cuda.c)
endif()

add_library(maploc_objects OBJECT ${library_sources})
# Link-time optimisation would leave no symbol table for objcopy to edit below. A section for each
# function lets --gc-sections drop what a program does not call.
set_target_properties(maploc_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                      C_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
target_compile_options(maploc_objects PRIVATE ${MAPLOC_WARNINGS} -fno-lto -ffunction-sections)
if(MAPLOC_ASSERTS)
  target_compile_options(maploc_objects PRIVATE -UNDEBUG)
endif()
target_include_directories(maploc_objects BEFORE PUBLIC include src)
target_compile_definitions(maploc_objects PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64
                           PRIVATE ${MAPLOC_DEFINITIONS})
target_link_libraries(maploc_objects PUBLIC ${MAPLOC_LIBRARIES})
if(MAPLOC_HAVE_CUDA)
  target_include_directories(maploc_objects SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
endif()

add_library(maploc SHARED $<TARGET_OBJECTS:maploc_objects>)
set_target_properties(maploc PROPERTIES VERSION ${MAPLOC_VERSION} SOVERSION ${MAPLOC_VERSION_MAJOR}
                      INSTALL_RPATH_USE_LINK_PATH ON)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
  target_link_options(maploc PRIVATE "LINKER:--version-script=${exports}")
  set_target_properties(maploc PROPERTIES LINK_DEPENDS ${exports})
  # Clang leaves a sanitizer's runtime for the program to link.
  if(top_level AND NOT MAPLOC_SANITIZE AND NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
    target_link_options(maploc PRIVATE LINKER:--no-undefined)
  endif()
endif()

# Visibility means nothing in an archive. Joined into one object, the files need no global ml_*
# symbol, so none can clash with a program's own.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND CMAKE_LINKER AND CMAKE_OBJCOPY)
  set(joined ${PROJECT_BINARY_DIR}/${CMAKE_CFG_INTDIR}/maploc.o)
  add_custom_command(OUTPUT ${joined}
    COMMAND ${CMAKE_LINKER} -r -o ${joined} $<TARGET_OBJECTS:maploc_objects>
    COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-symbol=ml_* ${joined}
    DEPENDS maploc_objects $<TARGET_OBJECTS:maploc_objects>
    COMMENT "Hiding the internal symbols of the static library"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(maploc_static STATIC ${joined})
else()
  add_library(maploc_static STATIC $<TARGET_OBJECTS:maploc_objects>)
endif()
set_target_properties(maploc_static PROPERTIES EXPORT_NAME static)

foreach(target maploc maploc_static)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME maploc LINKER_LANGUAGE C)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # The installed package finds these again on the machine that uses it.
  foreach(library ${MAPLOC_LIBRARIES} ${MAPLOC_CUDA_RUNTIME})
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${library}>)
  endforeach()
endforeach()

add_library(maploc::maploc ALIAS maploc)
add_library(maploc::static ALIAS maploc_static)
