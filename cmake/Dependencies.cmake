# Finds what the library links, and installs nothing. Sets
#   MAPLOC_LIBRARIES, MAPLOC_DEFINITIONS    all but CUDA
#   MAPLOC_MODULES                          the prefixes of the pkg-config modules among them
#   MAPLOC_HAVE_CUDA, MAPLOC_CUDA_RUNTIME   unset without the CUDA back end
#   MAPLOC_HAVE_REMOTE                      unset without libcurl, which only libmaploc-remote links
#   MAPLOC_DLPACK_INCLUDE                   false without DLPack
# pkg-config's results land in the cache, so their names start with MAPLOC_ too.

# Stops, naming the Debian packages, if any are given.
function(maploc_report_missing purpose)
  if(ARGN)
    list(JOIN ARGN " " packages)
    message(FATAL_ERROR "Packages are missing for ${purpose}. On Debian or Ubuntu, run:\n"
                        "  sudo apt-get install ${packages}\n"
                        "For a library in another prefix, set CMAKE_PREFIX_PATH.")
  endif()
endfunction()

set(MAPLOC_MODULES)
set(MAPLOC_LIBRARIES)
set(MAPLOC_DEFINITIONS)
set(missing)

# Links a pkg-config module. Where it is absent, the package, if one is given, counts as missing.
macro(maploc_use_module prefix module)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${prefix} QUIET IMPORTED_TARGET ${module})
  endif()
  if(${prefix}_FOUND)
    list(APPEND MAPLOC_MODULES ${prefix})
    list(APPEND MAPLOC_LIBRARIES PkgConfig::${prefix})
    # An archive does not bring its own dependencies along.
    if(${prefix}_LINK_LIBRARIES MATCHES "[.]a$")
      target_link_libraries(PkgConfig::${prefix} INTERFACE ${${prefix}_STATIC_LDFLAGS})
    endif()
  else()
    list(APPEND missing ${ARGN})
  endif()
endmacro()

find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  list(APPEND missing pkg-config)
endif()
maploc_use_module(MAPLOC_LIBZIP libzip libzip-dev)
maploc_use_module(MAPLOC_ZLIB zlib zlib1g-dev)
maploc_report_missing(libmaploc ${missing})

# For x86-64 the library has carry-less multiplication of its own, and no use for ISA-L's.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_QUIET ON)
check_symbol_exists(__x86_64__ "" MAPLOC_FOR_X86_64)
unset(CMAKE_REQUIRED_QUIET)
set(checksum "portable code (ISA-L, libisal-dev, may be faster)")
if(MAPLOC_FOR_X86_64)
  set(checksum "the CPU's vectors")
elseif(MAPLOC_ISAL)
  maploc_use_module(MAPLOC_LIBISAL libisal)
  if(MAPLOC_LIBISAL_FOUND)
    list(APPEND MAPLOC_DEFINITIONS ML_HAVE_ISAL)
    set(checksum ISA-L)
  endif()
endif()

set(urls "no (they need libcurl 7.75, libcurl4-openssl-dev)")
if(MAPLOC_REMOTE)
  pkg_check_modules(MAPLOC_LIBCURL QUIET IMPORTED_TARGET libcurl>=7.75)
  if(MAPLOC_LIBCURL_FOUND)
    set(MAPLOC_HAVE_REMOTE ON)
    set(urls "by libcurl ${MAPLOC_LIBCURL_VERSION}")
    if(MAPLOC_LIBCURL_LINK_LIBRARIES MATCHES "[.]a$")
      target_link_libraries(PkgConfig::MAPLOC_LIBCURL INTERFACE ${MAPLOC_LIBCURL_STATIC_LDFLAGS})
    endif()
  endif()
endif()

set(zstd no)
if(MAPLOC_ZSTD)
  maploc_use_module(MAPLOC_LIBZSTD libzstd)
  if(MAPLOC_LIBZSTD_FOUND)
    list(APPEND MAPLOC_DEFINITIONS ML_HAVE_ZSTD)
    set(zstd ${MAPLOC_LIBZSTD_VERSION})
  endif()
endif()

find_package(Threads REQUIRED)
list(APPEND MAPLOC_LIBRARIES Threads::Threads m)

# The library lends without this header. Tests hold it against what the library states.
if(MAPLOC_DLPACK)
  find_path(MAPLOC_DLPACK_INCLUDE dlpack/dlpack.h)
else()
  set(MAPLOC_DLPACK_INCLUDE "")
endif()

string(TOUPPER "${MAPLOC_CUDA}" cuda_choice)
if(NOT cuda_choice MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "MAPLOC_CUDA is \"${MAPLOC_CUDA}\"; it takes AUTO, ON or OFF.")
endif()
# A toolkit that turns up unasked in a cross build is the build machine's.
if(cuda_choice STREQUAL "AUTO" AND CMAKE_CROSSCOMPILING)
  set(cuda_choice OFF)
endif()

set(cuda no)
if(cuda_choice)
  # This looks in CUDAToolkit_ROOT, CUDA_PATH, beside nvcc and in /usr/local/cuda.
  find_package(CUDAToolkit QUIET)
  set(runtime CUDA::cudart_static)
  if(MAPLOC_CUDA_SHARED)
    set(runtime CUDA::cudart)
  endif()
  if(CUDAToolkit_FOUND AND TARGET ${runtime})
    set(MAPLOC_HAVE_CUDA ON)
    set(MAPLOC_CUDA_RUNTIME ${runtime})
    set(cuda ${CUDAToolkit_VERSION})
  elseif(NOT cuda_choice STREQUAL "AUTO")
    message(FATAL_ERROR "MAPLOC_CUDA is ON, but no CUDA toolkit with ${runtime} was found. "
                        "Install one (Debian and Ubuntu: nvidia-cuda-toolkit), name its folder "
                        "with -DCUDAToolkit_ROOT=DIR, or build for the CPU with -DMAPLOC_CUDA=OFF.")
  endif()
endif()

message(STATUS "libmaploc ${MAPLOC_VERSION}: CUDA ${cuda}, zstd ${zstd}, "
               "CRC-32 by ${checksum}, URLs ${urls}")
