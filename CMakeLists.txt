cmake_minimum_required(VERSION 3.22)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(
  tensorwell
  VERSION ${version}
  DESCRIPTION "An object store for AI data that keeps GPUs fed"
  LANGUAGES C)

option(TW_TESTS "Also build the C tests" OFF)
set(TW_SANITIZE "" CACHE STRING "Sanitizers for all C code, such as address,undefined")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE TW_VERSION="${PROJECT_VERSION}")
# Zero is the default of every struct's fields.
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wno-unused-parameter
                    -Wno-missing-field-initializers)
if(TW_SANITIZE)
  add_compile_options(-fsanitize=${TW_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer
                      -O1 -g1)
  add_link_options(-fsanitize=${TW_SANITIZE})
  # Clang objects to adding 0 to the null pointer of an empty buffer.
  add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=pointer-overflow>)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET sqlite3 liburing libisal libcrypto>=3 libssl
                  jansson expat libcurl inih libjpeg spng libwebp libzstd)
pkg_check_modules(PROGRAM_LIBRARIES REQUIRED IMPORTED_TARGET libarchive libmicrohttpd>=0.9.75
                  gnutls hwloc>=2.4)
pkg_check_modules(POSTGRES REQUIRED libpq) # only its header: it is loaded at run time
find_library(CSV_LIBRARY csv REQUIRED)
find_path(UCX_HEADERS ucp/api/ucp.h REQUIRED)
# FFmpeg, like UCX, is loaded at run time.
find_path(FFMPEG_HEADERS libavformat/avformat.h PATH_SUFFIXES ffmpeg REQUIRED)
find_path(JSMN_HEADERS jsmn.h REQUIRED)
find_path(DLPACK_HEADERS dlpack/dlpack.h REQUIRED)
include(cmake/nvidia.cmake)
include(cmake/console.cmake)

# The command line links this statically, so it may use what is private.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS src/copy/*.c src/server/*.c src/record/*.c
     src/measure/*.c src/fleet/*.c)
list(REMOVE_ITEM core_sources ${cli_sources} ${program_sources})
add_library(core OBJECT ${core_sources} ${KERNELS})
target_include_directories(core PUBLIC include src)
target_include_directories(core SYSTEM PRIVATE ${UCX_HEADERS} ${FFMPEG_HEADERS})
set(core_libraries PkgConfig::LIBRARIES ${CSV_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_libraries(
  core
  PUBLIC ${core_libraries}
  PRIVATE nvidia_headers)
set_source_files_properties(src/store/catalog/pq.c PROPERTIES INCLUDE_DIRECTORIES
                                                              "${POSTGRES_INCLUDE_DIRS}")
# GCC vectorises loops of unknown length only at this level.
set_source_files_properties(src/feed/decoders/resample.c src/gpu/expansion.c src/feed/tokens/stage.c
                            src/feed/media/waveform.c src/feed/media/flac.c
                            src/feed/media/png_rows.c PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(src/feed/media/polyphase.c PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

# Apart, so that a program that only reads or writes data loads no HTTP server and no libarchive.
add_library(program OBJECT ${program_sources} ${CONSOLE})
target_link_libraries(program PUBLIC core PkgConfig::PROGRAM_LIBRARIES)

add_executable(cli ${cli_sources})
target_link_libraries(cli PRIVATE core program)
set_target_properties(cli PROPERTIES OUTPUT_NAME tensorwell)

# The extension holds the whole library, but sees only its public header.
file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.c)
add_library(native MODULE ${native_sources} $<TARGET_OBJECTS:core>)
target_include_directories(native PRIVATE include)
target_compile_definitions(native PRIVATE Py_LIMITED_API=0x030A0000)
target_include_directories(native SYSTEM PRIVATE ${DLPACK_HEADERS})
target_link_libraries(native PRIVATE ${core_libraries} Python::Module)
target_link_options(native PRIVATE -Wl,-Bsymbolic)
set_target_properties(native PROPERTIES PREFIX _ SUFFIX .abi3.so)

if(SKBUILD)
  install(TARGETS native cli DESTINATION tensorwell)
else()
  add_library(tensorwell SHARED)
  target_link_libraries(tensorwell PRIVATE core)
  set_target_properties(tensorwell PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  file(RELATIVE_PATH INCLUDE_FROM_PKGCONFIG ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/tensorwell.pc.in tensorwell.pc @ONLY)
  install(TARGETS tensorwell cli)
  install(DIRECTORY include/ TYPE INCLUDE)
  install(FILES ${PROJECT_BINARY_DIR}/tensorwell.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

  add_executable(read_files EXCLUDE_FROM_ALL bench/read_files.c)
  target_link_libraries(read_files PRIVATE Threads::Threads)
  add_executable(delay_proxy EXCLUDE_FROM_ALL bench/delay_proxy.c)
  target_link_libraries(delay_proxy PRIVATE Threads::Threads)
  add_executable(fill_store EXCLUDE_FROM_ALL bench/fill_store.c)
  target_link_libraries(fill_store PRIVATE core)
  add_executable(replay_server EXCLUDE_FROM_ALL bench/replay_server.c)
  target_link_libraries(replay_server PRIVATE core)
endif()

if(TW_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
add_subdirectory(tests/power)
add_subdirectory(tests/fuzz)
