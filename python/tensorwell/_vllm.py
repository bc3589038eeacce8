"""vLLM's `--load-format tensorwell`. An entry point has vLLM call `register` in each process.

vLLM reads a model's configuration and tokenizer from a local folder before it asks for a loader,
and offers no hook there. So `EngineArgs` is wrapped: it copies those files from the address, and
hands the address on to the loader in `model_weights`.
"""

import functools
import hashlib
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch
from vllm import envs
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.ep_weight_filter import should_skip_weight

from tensorwell import _models
from tensorwell._arguments import is_path
from tensorwell._errors import InvalidError, NotFoundError

_FORMAT = "tensorwell"

# vLLM refuses a bare s3:// address in `model_weights` for any loader but its own.
_MARK = "tensorwell+"

_SMALL = "*.json", "*.txt", "*.model", "*.model.v*", "*.tiktoken", "*.jinja", "*.py"
_USUAL = (
    _models.CONFIG,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "preprocessor_config.json",
    "processor_config.json",
    "hf_quant_config.json",
)


class Loader(DefaultModelLoader):  # type: ignore[misc]
    """vLLM's own loader, with its checks, but for where the tensors come from."""

    counter_before_loading_weights: float

    def download_model(self, model_config: Any) -> None:
        """Nothing is downloaded."""

    def get_all_weights(self, model_config: Any, model: Any) -> Any:
        self._addresses = {model_config.model: model_config.model_weights}
        return super().get_all_weights(model_config, model)

    def _locate(self, source: Any) -> str:
        address = self._addresses.get(source.model_or_path) or source.model_or_path
        address = address.removeprefix(_MARK)
        if is_path(address) and not Path(address).exists():
            address = f"hf://{address}@{quote(str(source.revision or 'main'), safe='')}"
        address = _models.pin(address)
        patterns = source.allow_patterns_overrides
        for part in source.subfolder, patterns and patterns[0]:
            address = _models.join(address, part) if part else address
        return address

    def _get_weights_iterator(self, source: Any) -> Iterator[tuple[str, Any]]:
        if self.load_config.safetensors_load_strategy == "torchao":
            raise InvalidError("torchao's serialised tensors need vLLM's own `--load-format auto`")
        if not self.counter_before_loading_weights:
            self.counter_before_loading_weights = time.perf_counter()
        has_gpu = torch.version.cuda and torch.cuda.is_available()
        device = f"cuda:{torch.cuda.current_device()}" if has_gpu else "cpu"
        with _models.open_weights(self._locate(source), device) as weights:
            weights.keep(lambda name: not should_skip_weight(name, self.local_expert_ids))
            for name in weights.rows:
                yield source.prefix + name, weights.take(name)


def _is_small(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _SMALL) and ".index." not in name


def _copy(address: str) -> str:
    """The folder keeps its name from run to run, as vLLM's cache of compiled code needs."""
    digest = hashlib.sha256(address.encode(errors="surrogateescape")).hexdigest()[:16]
    folder = Path(envs.VLLM_CACHE_ROOT) / _FORMAT / digest
    folder.mkdir(parents=True, exist_ok=True)
    copied = _models.copy_small_files(address, None, _is_small, _USUAL, folder)
    if not copied:
        raise NotFoundError(f"{address}: there is no {_models.CONFIG} here; name a model's folder")
    for path in folder.iterdir():
        if _is_small(path.name) and path.name not in copied:
            path.unlink(missing_ok=True)
    return str(folder)


def _localise(arguments: Any) -> None:
    given, tokenizer = arguments.model, arguments.tokenizer
    if not is_path(given):
        if arguments.revision:
            raise InvalidError(f"{given}: a revision goes into the address, as in NAME@REVISION")
        address = _models.pin(given)
        arguments.served_model_name = arguments.served_model_name or given
        arguments.model, arguments.model_weights = _copy(address), _MARK + address
    if tokenizer and not is_path(tokenizer):
        arguments.tokenizer = (
            arguments.model if tokenizer == given else _copy(_models.pin(tokenizer))
        )


def _localising(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapped(self: Any, *given: Any, **options: Any) -> Any:
        if self.load_format == _FORMAT:
            _localise(self)
        return method(self, *given, **options)

    return wrapped


@functools.cache
def register() -> None:
    register_model_loader(_FORMAT)(Loader)
    EngineArgs.create_engine_config = _localising(EngineArgs.create_engine_config)
    EngineArgs.create_model_config = _localising(EngineArgs.create_model_config)
