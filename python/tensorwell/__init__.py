"""An object store for AI data that keeps GPUs fed."""

from tensorwell._batch import Batch, Field
from tensorwell._dataset import Dataset
from tensorwell._decode import Arrays, Images, Masks
from tensorwell._errors import Error
from tensorwell._load import describe, load
from tensorwell._load_into import load_into
from tensorwell._loader import Loader
from tensorwell._media import Audio, Video
from tensorwell._mix import Mix, mix
from tensorwell._native import version as _version
from tensorwell._prepare import prepare
from tensorwell._save import async_save, save
from tensorwell._source import Source, scan
from tensorwell._tokens import Tokens

__version__: str = _version
__all__ = [
    "Arrays",
    "Audio",
    "Batch",
    "Dataset",
    "Error",
    "Field",
    "Images",
    "Loader",
    "Masks",
    "Mix",
    "Source",
    "Tokens",
    "Video",
    "async_save",
    "describe",
    "load",
    "load_into",
    "mix",
    "prepare",
    "save",
    "scan",
]
