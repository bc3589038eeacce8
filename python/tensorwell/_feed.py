"""The epochs of `tensorwell feed`, for the formats that pyarrow reads. The command runs this.

It also asks this where pip has put nvJPEG.
"""

import contextlib
import json
import sys
import time
import warnings
from typing import Any

import tensorwell as tw
from tensorwell._decode import nvjpeg_libraries


def _run_epochs(loader: tw.Loader, epochs: int, step_seconds: float, steps: dict[str, int]) -> None:
    for _ in range(epochs):
        latest_end = None
        for _ in loader:
            if step_seconds > 0:
                start = time.monotonic_ns()
                time.sleep(step_seconds)
                end = time.monotonic_ns()
                steps["compute_ns"] += end - start
                steps["total_ns"] += end - (latest_end or start)
                latest_end = end


def _feed(request: dict[str, Any]) -> dict[str, Any]:
    options = request["loader"] | {"framework": "dlpack"}
    options["decode"] = tw.Images(request["images"]) if request["images"] else None
    options["memory_budget"] = options["memory_budget"] or None
    steps = {"compute_ns": 0, "total_ns": 0}
    with tw.Loader(tw.scan(**request["scan"]), **options) as loader:
        with contextlib.suppress(KeyboardInterrupt):
            _run_epochs(loader, request["epochs"], request["step_seconds"], steps)
        return {"stats": loader.stats(), **steps}


if __name__ == "__main__" and sys.argv[1] == "nvjpeg":
    print(json.dumps([str(path) for path in nvjpeg_libraries()]))
elif __name__ == "__main__":
    warnings.formatwarning = lambda message, *_, **__: f"tensorwell: {message}\n"
    try:
        print(json.dumps(_feed(json.loads(sys.argv[1]))))
    except (tw.Error, KeyboardInterrupt) as error:
        print(
            json.dumps(
                {"error": str(error) or "interrupted", "invalid": isinstance(error, ValueError)}
            )
        )
