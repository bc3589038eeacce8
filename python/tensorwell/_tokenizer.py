"""Makes a user's tokenizer into the one function that the library's threads call."""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorwell._chat import Chat, require
from tensorwell._errors import Error, InvalidError, NotFoundError

# The values of tw_status that a failure gets. A corrupt document may be skipped.
_INVALID, _CORRUPT = 1, 7

# For a tokenizer that comes with no settings. The first that it has ends each document.
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<EOS>", "[SEP]")
_PAD_TOKENS = ("<pad>", "[PAD]", "<|pad|>", "<PAD>")

# What a tokenizer makes of these tells it from others.
_PROBES = ("The quick brown fox, aged 12, doesn't JUMP.\n\tnaïve  東京", "1 20 300 4000", "a b")


def _digest(*things: Any) -> str:
    return hashlib.sha256(json.dumps(things).encode()).hexdigest()[:16]


def _read_file(name: str, file: str) -> str | None:
    """Reads a file of a model's folder, or of a model on the Hub. None if it has no such file."""
    path = Path(name).expanduser()
    if path.exists():
        found = path if path.is_file() and file == "tokenizer.json" else None
        found = found or (path.parent if path.is_file() else path) / file
        return found.read_text(encoding="utf-8-sig") if found.exists() else None
    if name.endswith(".json") or name.count("/") > 1 or name.startswith((".", "/", "~")):
        raise NotFoundError(f"there is no tokenizer at {name}")
    hub = require("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(name, file)).read_text(encoding="utf-8")
    except hub.errors.LocalEntryNotFoundError as cause:
        raise NotFoundError(f"cannot reach the Hub for {name}'s {file}: {cause}") from cause
    except hub.errors.EntryNotFoundError:
        return None
    except hub.errors.HfHubHTTPError as cause:
        raise NotFoundError(f"{name} is no folder, and the Hub refuses it: {cause}") from cause


def _as_ids(result: Any) -> list[int]:
    """Takes what tokenizers return: a list, an array, an `Encoding`, or a dict of such."""
    result = result["input_ids"] if isinstance(result, Mapping) else getattr(result, "ids", result)
    return list(result.tolist() if hasattr(result, "tolist") else result)


class Tokenizer:
    """One of Hugging Face's tokenizers, by name or as an object, or a function of a text."""

    def __init__(self, given: Any, end_token: int | bool | None, masks_turns: bool) -> None:
        self._given = os.fspath(given) if isinstance(given, os.PathLike) else given
        self._masks_turns = masks_turns
        self._backend = self._open_backend()
        if self._backend is None and not callable(given):
            raise InvalidError(
                f"the tokenizer is {given!r}; expected a model's name, a folder, a tokenizer of "
                "Hugging Face's, or a function from a text to its ids"
            )
        if end_token is None or end_token is True:
            self.end_token = self._special_id("eos_token", _END_TOKENS)
        else:
            self.end_token = None if end_token is False else end_token
        self.pad_token = self._special_id("pad_token", _PAD_TOKENS)
        vocabulary = sorted(self._backend.get_vocab().items()) if self._backend else []
        self.vocab_size = max((number + 1 for _, number in vocabulary), default=None)
        self.digest = _digest(vocabulary, [self._probe(text) for text in _PROBES], self.end_token)
        has_template = masks_turns or getattr(given, "chat_template", None)
        self.chat_digest = _digest(self._chat.template) if has_template else None

    def _open_backend(self) -> Any:
        """Gives a copy, as the original may be set to pad or truncate. None for a function."""
        backend = getattr(self._given, "backend_tokenizer", self._given)
        if isinstance(backend, str):
            if (text := _read_file(backend, "tokenizer.json")) is None:
                raise NotFoundError(
                    f"{backend} has no tokenizer.json; pass what transformers' "
                    "AutoTokenizer.from_pretrained gives"
                )
        elif hasattr(backend, "from_str") and hasattr(backend, "to_str"):
            text = backend.to_str()
        else:
            return backend if hasattr(backend, "decode_stream") else None
        tokenizers = require("tokenizers")
        try:
            copy = tokenizers.Tokenizer.from_str(text)
            if hasattr(copy, "compile"):
                return copy.compile()
        except Exception as cause:
            raise InvalidError(f"cannot read the tokenizer {self._given}: {cause}") from cause
        copy.no_padding()
        copy.no_truncation()
        return copy

    def _encodings(self, texts: list[str], add_special_tokens: bool = True) -> Any:
        """Since version 1, `tokenizers` has compiled tokenizers, with settings in each call."""
        encode = getattr(self._backend, "encode_batch_fast", None) or functools.partial(
            self._backend.encode_batch, padding=None, truncation=None
        )
        return encode(texts, add_special_tokens=add_special_tokens)

    def _encode_batch(self, texts: list[str], add_special_tokens: bool = True) -> list[list[int]]:
        return [encoding.ids for encoding in self._encodings(texts, add_special_tokens)]

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        if not isinstance(self._given, str):
            return {}
        return dict(json.loads(_read_file(self._given, "tokenizer_config.json") or "{}"))

    def _special_id(self, role: str, usual: Sequence[str]) -> int | None:
        owner = getattr(self._given, "__self__", self._given)
        if (number := getattr(owner, f"{role}_id", None)) is not None or not self._backend:
            return number
        named = self._settings.get(role)
        names = [named["content"] if isinstance(named, dict) else named] if named else usual
        return next((n for n in map(self._backend.token_to_id, names) if n is not None), None)

    def _probe(self, text: str) -> Any:
        try:
            return [int(number) for number in self._encode([text])[0]]
        except Exception as cause:
            return type(cause).__name__

    @functools.cached_property
    def _chat(self) -> Chat:
        return Chat(self._given, self._encode_batch if self._backend else None)

    def _encode(self, texts: list[str]) -> list[list[int]]:
        if self._backend:
            return self._encode_batch(texts)
        function: Callable[[str], Any] = self._given
        return [_as_ids(function(text)) for text in texts]

    def _tokenize(self, is_json: bool, documents: list[bytes]) -> list[tuple[Any, ...]]:
        try:
            texts = [document.decode() for document in documents]
        except UnicodeDecodeError as cause:
            raise ValueError(f"its text is not valid UTF-8, at byte {cause.start}") from None
        if is_json or self._masks_turns:
            return [(*self._chat.encode(text, self._masks_turns), -1) for text in texts]
        end = -1 if self.end_token is None else self.end_token
        if hasattr(self._backend, "decode_stream") and not self._adds_end:
            return [(one.ids_dlpack.__dlpack__(), None, end) for one in self._encodings(texts)]
        # Some tokenizers add the end token themselves.
        return [
            (ids, None, -1 if self._adds_end and ids[-1:] == [end] else end)
            for ids in self._encode(texts)
        ]

    @functools.cached_property
    def _adds_end(self) -> bool:
        return bool(self._probe("")[-1:] == [self.end_token])

    def __call__(self, is_json: bool, documents: list[bytes]) -> Any:
        """Returns each document's ids, mask and end token, or else a status and a message."""
        try:
            return self._tokenize(is_json, documents)
        except Error as cause:
            return _INVALID, str(cause).encode(errors="backslashreplace")
        except Exception as cause:
            message = f"cannot tokenise it: {type(cause).__name__}: {cause}"
            return _CORRUPT, message.encode(errors="backslashreplace")
