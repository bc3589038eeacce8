"""Compiles CUDA C with NVRTC, and writes the images as arrays in a C file.

NVRTC comes from NVIDIA's package on PyPI, so a build needs no CUDA toolkit. It is a CUDA 12
release because what a CUDA 13 compiler makes does not load on a CUDA 12 driver.

usage: compile_kernels.py LIBNVRTC SOURCE OUTPUT
"""

import ctypes
import sys
from pathlib import Path

# Machine code for Ampere, Ada and Hopper. Later cards' drivers compile the PTX.
IMAGES = {"sm_80": ("sm_80", "CUBIN"), "sm_90": ("sm_90", "CUBIN"), "ptx": ("compute_90", "PTX")}


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    data = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, data)
    return data.raw


def compile_image(nvrtc: ctypes.CDLL, source: Path, architecture: str, kind: str) -> bytes:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None
    )
    flags = [f"-arch={architecture}".encode(), b"-I" + bytes(source.parent)]
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
    log = fetch(nvrtc, program, "ProgramLog").rstrip(b"\0").decode()
    image = b"" if failed else fetch(nvrtc, program, kind)
    if log or not image:
        sys.exit(f"{source}: NVRTC objects, for {architecture}:\n{log}")
    return image


def main(library: str, source: str, output: str) -> None:
    # NVRTC opens its built-ins by name alone, which works once they are loaded.
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.12*"):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(library)
    arrays = []
    for name, (architecture, kind) in IMAGES.items():
        numbers = ",".join(map(str, compile_image(nvrtc, Path(source), architecture, kind)))
        arrays.append(f"_Alignas(16) const unsigned char kernels_{name}[] = {{{numbers}}};\n")
    Path(output).write_text("".join(arrays))


if __name__ == "__main__":
    main(*sys.argv[1:])
