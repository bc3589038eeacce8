"""Importing this fails, with advice, unless PyTorch is new enough."""

import re

from tensorwell._errors import MissingPackageError

_ADVICE = "tensorwell.checkpoint needs PyTorch 2.5 or later: pip install 'torch>=2.5'"

try:
    import torch
except ModuleNotFoundError as cause:
    raise MissingPackageError(f"{cause}; {_ADVICE}") from cause

# It is the first with torch.distributed.tensor.DTensor.
if [int(number) for number in re.findall(r"\d+", torch.__version__)[:2]] < [2, 5]:
    raise MissingPackageError(f"PyTorch {torch.__version__} is installed, and {_ADVICE}")
