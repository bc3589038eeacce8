"""Loads a model of transformers from any address.

transformers does all that is particular to a model: it builds it, renames and merges its tensors,
and ties them. It is given stand-ins for the tensors, as it is by safetensors, and reads each by
indexing it.
"""

import functools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tensorwell import _frameworks, _models
from tensorwell._arguments import Address, is_path
from tensorwell._errors import (
    InvalidError,
    MissingPackageError,
    NoMemoryError,
    NotFoundError,
    StorageError,
)
from tensorwell._load_into import listed
from tensorwell._models import CONFIG

_GENERATION = "generation_config.json"

# Without a conversion the model takes the tensors as they are, so a larger window costs no memory.
_WINDOW_FACTOR = 4

# The page cache gives about this many windows while transformers builds the model.
_AHEAD_WINDOWS = 4

_WARM_UP = "caching_allocator_warmup"
_skips_warm_up = ContextVar("skips_warm_up", default=False)

# These choose files or devices, which is done here.
_REFUSED = "device_map", "state_dict", "gguf_file", "token", "cache_dir", "tp_plan"


class _Pending:
    def __init__(self, weights: _models.Weights, name: str) -> None:
        self._weights, self._name = weights, name

    def __getitem__(self, index: Any) -> Any:
        return self._weights.take(self._name)[index]

    def is_floating_point(self) -> bool:
        return "float" in self._weights.rows[self._name][1]


def from_pretrained(
    model_class: Any,
    url: Address,
    device: Any = "cuda",
    dtype: Any = None,
    *,
    variant: str | None = None,
    store: Address | None = None,
    stats: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Returns a model as transformers' `from_pretrained` does, read straight into GPU memory.

    It has its configuration, its generation settings and its tied weights, and is in evaluation
    mode. It needs transformers 5, and for a GPU also Accelerate.

    Args:
        model_class: A model's class, or an auto class such as `AutoModelForCausalLM`.
        url: A folder with `config.json` and safetensors files, at any address that `tw.load` takes.
            A model on the Hub is `hf://OWNER/NAME`, and all its files come from one commit.
        device: "cuda", "cuda:N" or "cpu".
        dtype: The type to convert to, on the device. The default is that of the configuration.
        variant: As for `tw.load`.
        store: As for `tw.load`.
        stats: As for `tw.load`.
        **options: For transformers, such as `attn_implementation`, `num_labels`, `subfolder` or
            `trust_remote_code`.

    Raises:
        FileNotFoundError: The configuration, the weights or the variant does not exist.
        ValueError: A tensor's shape does not fit the model, or the files lack a tensor of the
            architecture that their configuration names.
        MemoryError: The model does not fit in the device's memory.
        OSError: A file cannot be read, is damaged, or changed while it was read.
    """
    torch, transformers = _frameworks.require("torch"), _frameworks.require("transformers")
    if int(transformers.__version__.split(".")[0]) < 5:
        raise MissingPackageError(f"transformers is {transformers.__version__}; this needs 5")
    for name in options.keys() & _REFUSED:
        advice = "the model goes to `device`" if name == "device_map" else "see the docstring"
        raise InvalidError(f"`{name}` has no meaning here; {advice}")
    if not hasattr(model_class, "config_class") and not hasattr(model_class, "_model_mapping"):
        raise InvalidError(
            f"expected a class of transformers' models and then an address, not {model_class!r:.80}"
            "; tw.load_into fills any other module, such as one of diffusers"
        )
    device = f"cuda:{device}" if type(device) is int else str(device)
    device = _frameworks.choose("torch", device).device
    address = _locate(url, store, options.pop("revision", None), options.pop("subfolder", None))
    dtype = options.pop("torch_dtype", None) or dtype
    wants_report = options.pop("output_loading_info", False)
    allows_mismatch = options.pop("ignore_mismatched_sizes", False)
    model_class, options = _configure(transformers, model_class, address, store, options)

    with _models.open_weights(address, device, store, variant, stats) as weights:
        # transformers would read both names of a tie, and compare them.
        ties = getattr(options["config"], "tie_word_embeddings", False)
        own_ties = weights.ties.keys() & ((ties and model_class._tied_weights_keys) or ())
        weights.keep(lambda name: name not in own_ties)
        dtype = _choose_dtype(torch, dtype, options["config"], weights)
        floats = {f"torch.{row[1]}" for row in weights.rows.values() if "float" in row[1]}
        takes_as_is = floats == {str(dtype)} and not options.get("quantization_config")
        weights.window_bytes *= _WINDOW_FACTOR if takes_as_is else 1
        reads_ahead = takes_as_is and _has_room(torch, device, weights)
        with _naming_no_memory(torch, address, device), _warm_up_skipped(reads_ahead):
            if reads_ahead:
                weights.read_ahead(
                    weights.window_bytes * (_AHEAD_WINDOWS if is_path(address) else 1)
                )
            model, report = model_class.from_pretrained(
                None,
                state_dict={name: _Pending(weights, name) for name in weights.rows},
                dtype=dtype,
                device_map=None if device == "cpu" else {"": device},
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **options,
            )
    _check(address, model, report, allows_mismatch)
    model.name_or_path = model.config.name_or_path = str(url)
    return (model, report) if wants_report else model


def _has_room(torch: Any, device: str, weights: _models.Weights) -> bool:
    """Whether all tensors fit with ease. The model may have no use for some of them."""
    size = sum(row[3] for row in weights.rows.values())
    return device == "cpu" or bool(torch.cuda.mem_get_info(device)[0] > size + size // 4)


@functools.cache
def _wrap_warm_up() -> None:
    from transformers import modeling_utils

    warm_up = getattr(modeling_utils, _WARM_UP, None)

    def unless_skipped(*arguments: Any, **options: Any) -> None:
        if warm_up and not _skips_warm_up.get():
            warm_up(*arguments, **options)

    setattr(modeling_utils, _WARM_UP, unless_skipped)


@contextmanager
def _warm_up_skipped(skips: bool) -> Iterator[None]:
    """transformers reserves memory for the whole model, on top of what has been read ahead."""
    _wrap_warm_up()
    before = _skips_warm_up.set(skips)
    try:
        yield
    finally:
        _skips_warm_up.reset(before)


@contextmanager
def _naming_no_memory(torch: Any, address: str, device: str) -> Iterator[None]:
    """transformers hides the lack of memory for merging experts behind an error of its own."""

    def failures() -> int:
        return 0 if device == "cpu" else int(torch.cuda.memory_stats(device).get("num_ooms", 0))

    before = failures()
    try:
        yield
    except RuntimeError as cause:
        if failures() == before:
            raise
        raise NoMemoryError(f"{address}: out of memory on {device} ({cause})") from None


def _locate(
    url: Address, store: Address | None, revision: str | None, subfolder: str | None
) -> str:
    if revision:
        plain = str(url).rstrip("/")
        if not plain.startswith("hf://") or plain.count("/") != 3 or "@" in plain:
            raise InvalidError(f"{url}: `revision` is for an address like hf://OWNER/NAME")
        url = f"{plain}@{quote(revision, safe='')}"
    if is_path(url) and Path(url).expanduser().is_file():
        raise InvalidError(f"{url}: this is a file; name the model's folder")
    if is_path(url) and not Path(url).expanduser().exists():
        hint = f"; a model on the Hub is hf://{url}" if str(url).count("/") == 1 else ""
        raise NotFoundError(f"{url}: no such folder{hint}")
    address = _models.pin(Path(url).expanduser() if is_path(url) else url, store)
    return _models.join(address, subfolder) if subfolder else address


def _configure(
    transformers: Any,
    model_class: Any,
    address: str,
    store: Address | None,
    options: dict[str, Any],
) -> tuple[Any, dict[str, Any]]:
    """Returns the class, and the options with the configurations in place of their settings."""
    trusts = options.pop("trust_remote_code", False)
    is_auto = not hasattr(model_class, "config_class")
    usual = _GENERATION, *(() if options.get("config") else (CONFIG,))
    with _stand_in(address) as folder:
        copied = _models.copy_small_files(
            address,
            store,
            lambda name: name in usual or (trusts and name.endswith(".py")),
            usual,
            Path(folder),
        )
        if not options.get("config"):
            if CONFIG not in copied:
                raise NotFoundError(f"{address}: there is no {CONFIG} here; name a model's folder")
            reader = transformers.AutoConfig if is_auto else model_class.config_class
            trust = {"trust_remote_code": trusts} if is_auto else {}
            own = {key: options.pop(key) for key in ["quantization_config"] if key in options}
            config, options = reader.from_pretrained(
                folder, return_unused_kwargs=True, **trust, **options
            )
            options = options | own | {"config": config}
            options.pop("name_or_path", None)
        if is_auto:
            model_class, options["config"] = _resolve(
                model_class, options["config"], trusts, folder
            )
        if model_class.can_generate() and not options.get("generation_config"):
            options["generation_config"] = _generation_config(transformers, folder, copied)
    return model_class, options


@contextmanager
def _stand_in(address: str) -> Iterator[str]:
    """A folder for copies of the model's small files. transformers' errors then name the model."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield folder
        except (OSError, ValueError) as cause:
            if folder not in str(cause):
                raise
            kind = StorageError if isinstance(cause, OSError) else InvalidError
            raise kind(str(cause).replace(folder, address.rstrip("/"))) from None


def _generation_config(transformers: Any, folder: str, copied: list[str]) -> Any:
    """Older models, such as BART, keep these settings in their main configuration."""
    read = transformers.GenerationConfig.from_pretrained
    if _GENERATION in copied:
        return read(folder)
    return read(folder, CONFIG, _from_model_config=True) if CONFIG in copied else None


def _resolve(auto: Any, config: Any, trusts: bool, folder: str) -> tuple[Any, Any]:
    """The class that an auto class stands for, and its configuration.

    An auto class cannot load by itself here, as it needs a folder with the weights in it.
    """
    from transformers.dynamic_module_utils import get_class_from_dynamic_module
    from transformers.models.auto.auto_factory import _get_model_class

    remote = getattr(config, "auto_map", {}).get(auto.__name__)
    if trusts and remote:
        return get_class_from_dynamic_module(remote, folder), config
    if type(config) not in auto._model_mapping:
        advice = "; its own code needs trust_remote_code=True" if remote else ""
        raise InvalidError(f"{auto.__name__} has no model of the type {config.model_type}{advice}")
    chosen = _get_model_class(config, auto._model_mapping)
    if chosen.config_class is not config.sub_configs.get("text_config"):
        return chosen, config
    # The language model of a multimodal one.
    text = config.get_text_config()
    if quantisation := getattr(config, "quantization_config", None):
        text.quantization_config = quantisation
    return chosen, text


def _choose_dtype(torch: Any, dtype: Any, config: Any, weights: _models.Weights) -> Any:
    if dtype in (None, "auto"):
        usual = "bfloat16", "float16", "float32", "float64"
        in_files = (row[1] for row in weights.rows.values() if row[1] in usual)
        dtype = getattr(config, "dtype", None) or next(in_files, "float32")
    return getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype


def _check(address: str, model: Any, report: dict[str, Any], allows_mismatch: bool) -> None:
    """transformers only warns of tensors that it has filled with random numbers."""
    for name, in_file, wanted in () if allows_mismatch else sorted(report["mismatched_keys"]):
        raise InvalidError(
            f'{address}: "{name}" has the shape {tuple(in_file)}, but in the model '
            f"{tuple(wanted)}; ignore_mismatched_sizes=True initialises such tensors anew"
        )
    missing = sorted(report["missing_keys"])
    is_own = type(model).__name__ in (model.config.architectures or ())
    if missing and (is_own or {name for name, _ in model.named_parameters()} <= set(missing)):
        raise InvalidError(f"{address}: the files lack {listed(missing)}")
