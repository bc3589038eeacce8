"""The decoder for language models."""

import dataclasses
import functools
import warnings
from typing import Any, Literal

from tensorwell._arguments import whole
from tensorwell._decode import Decoder
from tensorwell._errors import InvalidError
from tensorwell._tokenizer import Tokenizer

# To the values of tw_pack.
_PACKINGS = {"concat": 0, "fit": 1, None: 2}


@dataclasses.dataclass(frozen=True)
class Tokens(Decoder):
    """A loader's `decode` that packs documents into rows of tokens, for a language model.

    A batch has `input_ids`, `labels` and `position_ids`, which are int64 arrays of the shape
    `[N, length]`. Positions restart at each document and each row, and the label there is -100, as
    it is for padding. `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k` describe
    the same segments to FlashAttention. Rows that are not packed also have an `attention_mask`.

    Args:
        length: The number of tokens in a row.
        field: The field that holds the text, a conversation, or a list of ids. The default is
            "text" or "messages" with a tokenizer, and else "input_ids".
        tokenizer: For text: a model's name on the Hugging Face Hub, a folder, a `tokenizer.json`,
            a tokenizer of `transformers` or `tokenizers`, or a function from one text to its ids.
        pack: "concat" lays the documents end to end, and cuts them into rows. "fit" cuts only
            documents that are longer than a row, and fills the rows by best fit. None gives each
            document a row, and cuts off what does not fit.
        mask: Which tokens are labels. "assistant" takes a conversation's assistant turns. Any other
            name is a field with a 0 or 1 for each id, or "labels" with -100. The default is all.
        pad_token: The id that fills up a row. The default is the tokenizer's, or else 0.
        end_token: The id that is added after each text, or False for none. The default is the
            tokenizer's. None is added to given ids, or to conversations.
        vocab_size: An id from this number on is an error. The default is the tokenizer's.
        on_error: With "raise", a document that is null or cannot be tokenised is an error. With
            "skip", it is left out, and counted in the loader's statistics.

    Raises:
        ValueError: An argument is not valid.
    """

    _kind = "tokens"
    _needs_source = _prepares = True

    length: int
    field: str | None = None
    tokenizer: Any = None
    pack: Literal["concat", "fit"] | None = "concat"
    _: dataclasses.KW_ONLY
    mask: str | None = None
    pad_token: int | None = None
    end_token: int | Literal[False] | None = None
    vocab_size: int | None = None
    on_error: Literal["raise", "skip"] = "raise"

    def __post_init__(self) -> None:
        whole("length", self.length, 1, 32)
        if not isinstance(self.pack, str | None) or self.pack not in _PACKINGS:
            raise InvalidError(f'pack is {self.pack!r}; expected "concat", "fit" or None')
        if self.on_error not in ("raise", "skip"):
            raise InvalidError(f'on_error is {self.on_error!r}; expected "raise" or "skip"')
        for name in "field", "mask":
            if not isinstance(value := getattr(self, name), str | None):
                raise InvalidError(f"{name} is {value!r}; expected the name of a field")
        for name, least in ("pad_token", 0), ("end_token", 0), ("vocab_size", 1):
            if (value := getattr(self, name)) is not None and not isinstance(value, bool):
                whole(name, value, least, 32)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer | None:
        if self.tokenizer is None:
            return None
        opened = Tokenizer(self.tokenizer, self.end_token, self.mask == "assistant")
        if opened.end_token is None and self.end_token is None and not opened.chat_digest:
            warnings.warn(
                "the tokenizer names no end token, so none is added to the documents; pass "
                "end_token=ID, or end_token=False",
                RuntimeWarning,
                stacklevel=6,
            )
        return opened

    def _native(self) -> tuple[Any, ...]:
        tokenizer = self._tokenizer
        pad_token = self.pad_token
        if pad_token is None and tokenizer:
            pad_token = tokenizer.pad_token
        return (
            self.length,
            self.field,
            self.mask,
            _PACKINGS[self.pack],
            -1 if pad_token is None else pad_token,
            self.vocab_size or (tokenizer and tokenizer.vocab_size) or 0,
            self.on_error == "skip",
            tokenizer,
            tokenizer and tokenizer.digest,
            tokenizer and tokenizer.chat_digest,
        )
