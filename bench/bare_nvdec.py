"""NVDEC with nothing around it: a stream in memory is decoded, and no frame is used."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_uint, c_ulong, c_void_p
from pathlib import Path

import av

H264, CHROMA_420, PREFER_CUVID, SURFACES = 4, 1, 4, 12
END_OF_STREAM = 1
Callback = CFUNCTYPE(c_int, c_void_p, c_void_p)


class DecoderInfo(ctypes.Structure):
    """CUVIDDECODECREATEINFO of NVIDIA's cuviddec.h."""

    _fields_ = (
        ("coded", c_ulong * 2),
        ("surfaces", c_ulong),
        ("codec", c_int),
        ("chroma", c_int),
        ("flags", c_ulong),
        ("unused", c_ulong * 7),
        ("target", c_ulong * 2),
        ("output_surfaces", c_ulong),
        ("rest", c_ulong * 7),
    )


class ParserInfo(ctypes.Structure):
    """CUVIDPARSERPARAMS of nvcuvid.h."""

    _fields_ = (
        ("codec", c_int),
        ("surfaces", c_uint),
        ("unused", c_uint * 8),
        ("context", c_void_p),
        ("on_sequence", c_void_p),
        ("on_picture", Callback),
        ("rest", c_void_p * 9),
    )


class Packet(ctypes.Structure):
    _fields_ = (("flags", c_ulong), ("size", c_ulong), ("data", c_char_p), ("time", c_ulong))


def check(result: int) -> None:
    if result:
        raise OSError(f"CUDA error {result}")


class BareNvdec:
    def __init__(self, path: Path, decoder_count: int) -> None:
        with av.open(path) as file:
            video = file.streams.video[0]
            start_codes = av.BitStreamFilterContext("h264_mp4toannexb", video)
            packets = [out for p in file.demux(video) if p.size for out in start_codes.filter(p)]
            self.stream, self.frames = b"".join(map(bytes, packets)), len(packets)
            self.size = (video.width, video.height)
        self.cuda, self.cuvid = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvcuvid.so.1")
        self.context = c_void_p()
        check(self.cuda.cuInit(0))
        check(self.cuda.cuDevicePrimaryCtxRetain(byref(self.context), 0))
        check(self.cuda.cuCtxSetCurrent(self.context))
        self.decoders = [self.create_decoder() for _ in range(decoder_count)]

    def create_decoder(self) -> c_void_p:
        info = DecoderInfo(self.size, SURFACES, H264, CHROMA_420, PREFER_CUVID)
        info.target, info.output_surfaces = self.size, 1
        decoder = c_void_p()
        check(self.cuvid.cuvidCreateDecoder(byref(decoder), byref(info)))
        return decoder

    def decode(self, decoder: c_void_p, passes: int) -> None:
        results = []

        @Callback
        def on_picture(_context: int, picture: int) -> int:
            results.append(self.cuvid.cuvidDecodePicture(decoder, c_void_p(picture)))
            return 1

        check(self.cuda.cuCtxSetCurrent(self.context))
        parser, info = c_void_p(), ParserInfo(H264, SURFACES, on_picture=on_picture)
        check(self.cuvid.cuvidCreateVideoParser(byref(parser), byref(info)))
        for packet in [Packet(0, len(self.stream), self.stream)] * passes + [Packet(END_OF_STREAM)]:
            check(self.cuvid.cuvidParseVideoData(parser, byref(packet)))
        self.cuvid.cuvidDestroyVideoParser(parser)
        assert results == [0] * passes * self.frames

    def rate(self, decoder_count: int, passes: int = 2) -> float:
        """Frames per second. The last few of each decoder count before they are done."""
        decoders = self.decoders[:decoder_count]
        with ThreadPoolExecutor(decoder_count) as threads:
            start = time.perf_counter()
            list(threads.map(self.decode, decoders, [passes] * decoder_count))
            seconds = time.perf_counter() - start
        return decoder_count * passes * self.frames / seconds
