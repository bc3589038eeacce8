"""Storage for torch.distributed.checkpoint, in a folder, under `tw://…` or under `s3://…`."""

from tensorwell.checkpoint import _requirements  # noqa: F401 (it must run before the others)
from tensorwell.checkpoint._export import export
from tensorwell.checkpoint._lineage import complete, latest
from tensorwell.checkpoint._reader import Reader
from tensorwell.checkpoint._stager import Stager
from tensorwell.checkpoint._writer import Writer

__all__ = ["Reader", "Stager", "Writer", "complete", "export", "latest"]
