"""What the numbers in a checkpoint's name mean. The word before a number, its label, decides.

counter      It grows as a run goes on: step100, epoch3.
setting      It tells runs apart: seed1, lr0.1. So does any number that is not understood.
measurement  It changes from save to save, and says nothing of the run: loss0.43.
unsure       It is a setting or a measurement, as is a date before the step, which may be the
             run's start or the save's time. Only what a run is seen to do can tell.

Names with the same text around their numbers form a series.
"""

import re
from enum import Enum, auto
from typing import NamedTuple


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_EPOCHS = _words("epoch ep e")
_STEPS = _words("step globalstep gs iter iteration it update ba")
_COUNTERS = _EPOCHS | _STEPS | _words("checkpoint ckpt chkpt ckp snapshot")
# These are counters only in a name that has no other: "epochs10-step500" has a setting.
_TOTALS = _words("steps iters iterations updates epochs batches tokens samples")
_NOUNS = _words("model weights state save")
_METRICS = _words("""loss acc accuracy ppl perplexity bleu rouge wer cer auc map iou miou dice fid
    psnr mse mae rmse error err reward score metric val""")
_SETTINGS = _words("""seed run lr trial fold exp experiment job task rank worker node gpu version v
    id config cfg variant split shard stage sweep try attempt rep replica bs batch size dim width
    depth layers heads wd decay rate ratio dropout drop temp temperature momentum alpha beta gamma
    lambda eps clip warmup scale""")

_DATE = r"20[2-9]\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:0[1-9]|[12]\d|3[01])"
_TIME = r"[-_T ]?\d\d[-_:.]?\d\d[-_:.]?\d\d|[-_T ]\d\d[-_:.]\d\d|T\d{4}"
_UNIX_TIME = r"1[5-9]\d{8}"
_TIMESTAMP = rf"(?:{_DATE}(?:{_TIME})?|{_UNIX_TIME})(?!\d)"
_NUMBER = re.compile(rf"({_TIMESTAMP}|\d+(?:\.\d+)?(?:e[-+]?\d+)?)", re.ASCII)
_LABEL = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)[-_=:. ]*$")


class _Role(Enum):
    COUNTER = auto()
    SETTING = auto()
    MEASUREMENT = auto()
    UNSURE = auto()


class _Number(NamedTuple):
    text: str
    label: str
    stands_alone: bool  # unlike those in "resnet50" and "7b"

    @property
    def is_date(self) -> bool:
        return self.label not in _STEPS | _TOTALS and bool(re.fullmatch(_TIMESTAMP, self.text))

    @property
    def is_fraction(self) -> bool:
        return not self.text.isdigit() and not self.is_date

    @property
    def value(self) -> float:
        if self.text.isdigit() or re.fullmatch(_TIMESTAMP, self.text):
            return int(re.sub(r"\D", "", self.text))
        return float(self.text)


class Name(NamedTuple):
    series: tuple[str, ...]
    settings: tuple[str, ...]
    unsure: tuple[str, ...]
    counters: tuple[float, ...]  # the most significant first
    is_guess: bool  # no word says that the counter is one, as in "llama-100"

    def is_like(self, other: "Name") -> bool:
        """One run may have written both."""
        return (self.series, self.settings) == (other.series, other.settings)

    def precedes(self, other: "Name") -> bool:
        return self.is_like(other) and self.counters < other.counters


def _role(number: _Number, earlier: list[_Number]) -> _Role:
    labels = {before.label for before in earlier}
    if number.is_date:
        is_save_time = labels & (_STEPS | _EPOCHS) and number.label not in _SETTINGS
        return _Role.MEASUREMENT if is_save_time else _Role.UNSURE
    if number.label in _COUNTERS:
        return _Role.COUNTER
    if number.label == "batch" and labels & _EPOCHS and not labels & _STEPS:
        return _Role.COUNTER
    if number.label in _METRICS and number.is_fraction:
        return _Role.MEASUREMENT
    if number.label in _SETTINGS:
        return _Role.SETTING
    may_measure = number.is_fraction or number.label in _METRICS | _TOTALS | {""}
    if may_measure and labels & (_COUNTERS | _NOUNS):
        return _Role.UNSURE
    is_time_of_day = not number.label and earlier and earlier[-1].is_date
    return _Role.UNSURE if is_time_of_day else _Role.SETTING


def _may_count(number: _Number) -> bool:
    if number.is_fraction or number.label in _SETTINGS | _METRICS:
        return False
    return number.stands_alone or number.label in _TOTALS | _COUNTERS


def _split(name: str) -> tuple[list[str], list[_Number]]:
    """The texts around the numbers, and the numbers."""
    parts = _NUMBER.split(name)
    texts, numbers = parts[::2], []
    for i, text in enumerate(parts[1::2]):
        before, after = texts[i], texts[i + 1]
        found = _LABEL.search(before)
        label = found[1].lower() if found else ""
        if after.lower() in _STEPS | _TOTALS and i + 2 == len(texts):
            label = after.lower()  # as in "500steps"
        numbers.append(_Number(text, label, not (before[-1:].isalpha() or after[:1].isalpha())))
        if label in _METRICS:
            texts[i] = before.rstrip("-")  # the number's sign
    return texts, numbers


def parse(name: str) -> Name:
    texts, numbers = _split(name)
    roles = [_role(number, numbers[:i]) for i, number in enumerate(numbers)]
    # With no word for a counter, the last number that can be one is taken; a date only if alone.
    candidates = [i for i, number in enumerate(numbers) if _may_count(number)]
    is_guess = False
    if candidates and _Role.COUNTER not in roles:
        chosen = max(candidates, key=lambda i: (not numbers[i].is_date, i))
        roles[chosen] = _Role.COUNTER
        is_plain = numbers[chosen].label in _COUNTERS | _NOUNS | _TOTALS | {""}
        is_guess = len(candidates) > 1 or not is_plain

    def having(role: _Role) -> list[_Number]:
        return [number for number, its in zip(numbers, roles, strict=True) if its is role]

    counters = sorted(having(_Role.COUNTER), key=lambda number: number.label not in _EPOCHS)
    return Name(
        tuple(texts),
        tuple(number.text for number in having(_Role.SETTING)),
        tuple(number.text for number in having(_Role.UNSURE)),
        tuple(number.value for number in counters),
        is_guess,
    )
