"""Conversations: a chat template makes their text, and shows where the assistant speaks."""

import importlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from tensorwell._errors import InvalidError, MissingPackageError

# ShareGPT's names for the roles.
_ROLES = {"human": "user", "gpt": "assistant"}


def require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as cause:
        wanted = package if package == "transformers" else "tensorwell[tokens]"
        raise MissingPackageError(f"{cause}; install {wanted}") from cause


def _as_message(turn: Any) -> dict[str, Any]:
    if isinstance(turn, dict) and "role" in turn:
        # A table gives every turn every key, and templates ask whether a key is there.
        return {key: value for key, value in turn.items() if value is not None or key == "content"}
    if isinstance(turn, dict) and "from" in turn and "value" in turn:
        return {"role": _ROLES.get(turn["from"], turn["from"]), "content": turn["value"]}
    raise ValueError('expected a list of messages, each with a "role" and a "content"')


def _shared(one: Sequence[Any], other: Sequence[Any]) -> int:
    """The length of the start that two sequences have in common."""
    if one == other[: len(one)]:
        return len(one)
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))


class Chat:
    def __init__(self, given: Any, encode: Any) -> None:
        if isinstance(given, str) and not given.endswith(".json"):
            given = require("transformers").AutoTokenizer.from_pretrained(given)
        self.template = getattr(given, "chat_template", None)
        if not self.template or encode is None:
            raise InvalidError(
                "conversations need a tokenizer with a chat template, and this one has none; give "
                "an instruction-tuned model's name, or set the tokenizer's `chat_template`"
            )
        self._tokenizer = given
        self._encode: Callable[[list[str], bool], list[list[int]]] = encode
        self._marks_turns = bool(re.search(r"\{%-?\s*generation\s*-?%\}", str(self.template)))

    def _render(self, messages: list[dict[str, Any]], *, prompts: bool = False) -> str:
        text: str = self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=prompts
        )
        return text

    def _find_turn(
        self, messages: list[dict[str, Any]], turn: int, text: str, after: int
    ) -> tuple[int, int]:
        """Gives the characters of an assistant's turn, from its prompt's end to its own."""
        prompt = self._render(messages[:turn], prompts=True) if turn else None
        through = self._render(messages[: turn + 1])
        if prompt is not None and through.startswith(prompt) and text.startswith(through):
            # What follows the end token only separates the turns.
            return len(prompt), max(len(through.rstrip()), len(prompt))
        # Some templates write a turn in another way once it is not the last, without its reasoning.
        content = str(messages[turn]["content"]).rpartition("</think>")[2].strip()
        before = _shared(self._render(messages[:turn]), text) if turn else 0
        if not content or (start := text.find(content, max(after, before))) < 0:
            raise ValueError(f"cannot find message {turn} in what the chat template writes")
        end = start + len(content)
        closing = self._tokenizer.eos_token
        return start, end + len(closing) if closing and text.startswith(closing, end) else end

    def encode(self, document: str, masks: bool) -> tuple[list[int], bytes | None]:
        turns = json.loads(document)
        messages = [_as_message(turn) for turn in (turns if isinstance(turns, list) else [None])]
        if not messages:
            return [], b"" if masks else None
        if masks and self._marks_turns:
            marked = self._tokenizer.apply_chat_template(
                messages, return_dict=True, return_assistant_tokens_mask=True
            )
            return list(marked["input_ids"]), bytes(marked["assistant_masks"])
        text = self._render(messages)
        edges = [0]
        for turn, message in enumerate(messages if masks else ()):
            if message["role"] == "assistant":
                edges += self._find_turn(messages, turn, text, edges[-1])
        ids, *prefixes = self._encode([text, *(text[:edge] for edge in edges[1:])], False)
        learned = bytearray(len(ids))
        # A token that spans the start of a turn belongs to the turn.
        for before, through in zip(prefixes[::2], prefixes[1::2], strict=True):
            start, end = _shared(before, ids), min(len(through), len(ids))
            learned[start:end] = b"\1" * (end - start)
        return ids, bytes(learned) if masks else None
