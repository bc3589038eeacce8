# NVIDIA's headers and NVRTC, from the packages that pyproject.toml names as build requirements.
# There is no build without them, so GPU support is never dropped silently.

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(';'.join(nvidia.__path__), end='')"
  OUTPUT_VARIABLE NVIDIA_ROOTS
  RESULT_VARIABLE nvidia_missing
  ERROR_QUIET)
if(nvidia_missing)
  message(FATAL_ERROR "${Python_EXECUTABLE} lacks NVIDIA's packages; `make` installs them")
endif()

set(only_there PATHS ${NVIDIA_ROOTS} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_path(CUDA_HEADERS cuda.h PATH_SUFFIXES cuda_runtime/include ${only_there})
find_path(CUFILE_HEADERS cufile.h PATH_SUFFIXES cu13/include ${only_there})
find_path(NVJPEG_HEADERS nvjpeg.h PATH_SUFFIXES nvjpeg/include ${only_there})
find_path(NVML_HEADERS nvml.h PATH_SUFFIXES nvml_dev/include ${only_there})
find_file(NVRTC_LIBRARY libnvrtc.so.12 PATH_SUFFIXES cuda_nvrtc/lib ${only_there})
# NVDEC's are not on PyPI. FFmpeg publishes them as nv-codec-headers.
find_path(NVDEC_HEADERS ffnvcodec/dynlink_nvcuvid.h REQUIRED)

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${CUDA_HEADERS} ${NVJPEG_HEADERS}
                                                           ${CUFILE_HEADERS} ${NVML_HEADERS}
                                                           ${NVDEC_HEADERS})

set(KERNELS ${PROJECT_BINARY_DIR}/kernels.c)
add_custom_command(
  OUTPUT ${KERNELS}
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/compile_kernels.py ${NVRTC_LIBRARY}
          ${PROJECT_SOURCE_DIR}/src/gpu/kernels.cu ${KERNELS}
  DEPENDS tools/compile_kernels.py src/gpu/kernels.cu src/gpu/gather.cu src/gpu/piece.h
          src/gpu/resample.cu src/gpu/resample.h src/gpu/expand.cu src/gpu/expand.h
          src/gpu/screen.cu src/gpu/baseline.cu src/gpu/baseline.h src/gpu/huffman.h
          src/gpu/yuv.cu src/gpu/yuv.h
  COMMENT "Compiling the kernels")
