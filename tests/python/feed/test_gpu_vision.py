"""Filters, padding, views, masks and rare kinds on a GPU, against the CPU's results."""

import pytest
from image_files import distance, encode, scene
from PIL import Image
from support import write_tree

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

LEVELS = {"mean": 0, "std": 1 / 255, "geometry": True, "on_error": "skip"}
LOCAL = {"local": tw.Images(24, views=3, interpolation="bicubic", **LEVELS)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    turned = Image.Exif()
    turned[0x0112] = 3
    kinds = [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}, {"exif": turned}]
    kinds += [{"kind": kind} for kind in ("PNG", "WEBP", "BMP")]
    files = {}
    for i, options in enumerate(kinds * 2):
        image = scene(i, *((640, 481) if i < len(kinds) else (90, 131)))
        files[f"{i:02}.jpg"] = encode(image, **options)
        files[f"{i:02}.png"] = encode(image.convert("L"), "PNG")
    files |= {"03a.jpg": b"", "03a.png": files["03.png"]}
    return write_tree(tmp_path_factory.mktemp("pairs"), files)


@pytest.mark.parametrize("decoder", ["hardware", "cuda", "cpu"])
@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "bicubic", "exif_orientation": True},
        {"fit": "pad", "fill": (9, 114, 200), "channels_last": True},
        {"fit": "stretch", "train": False},
        {"views": 2, "more_views": LOCAL},
    ],
    ids=["bicubic", "pad", "stretch", "views"],
)
def test_the_gpu_gives_what_the_cpu_does(folder, monkeypatch, decoder, options):
    monkeypatch.setenv("TENSORWELL_JPEG_DECODER", decoder)
    options = options | {"draft": decoder != "cuda"}  # which decodes every pixel of a crop
    decode = {"jpg": tw.Images((64, 80), **options, **LEVELS), "png": tw.Masks()}
    (on_gpu,), (on_cpu,) = (
        tw.Loader(folder, 32, shuffle=False, device=device, decode=decode)
        for device in ("cuda", "cpu")
    )
    assert (len(on_gpu), on_gpu.keys) == (14, on_cpu.keys)
    for name, expected in on_cpu.to_dict().items():
        assert (on_gpu[name].device.type, on_gpu[name].shape) == ("cuda", expected.shape)
        bound = 1.5 if decoder == "hardware" and name in ("jpg", "local") else 0.01
        pairs = zip(on_gpu[name].cpu().numpy(), expected.numpy(), strict=True)
        assert max(distance(a, b) for a, b in pairs) < bound, name
