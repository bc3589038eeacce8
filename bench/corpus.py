"""Made-up web text, which compresses about as real text does."""

import functools

import numpy as np

DOCUMENT_WORDS = 540  # about 3 kB
VOCABULARY = 50_000
LETTERS = "eeeeeettttaaaaooooiiiinnnssshhhrrrddllcumwfgypbvk"


@functools.cache
def _words() -> np.ndarray:
    """The most frequent first. Some end a sentence or a paragraph, or need escapes in JSON."""
    generator = np.random.default_rng(0)
    lengths = np.minimum(2 + np.log2(np.arange(VOCABULARY) + 1) // 2, 9).astype(int)
    words = ["".join(generator.choice(list(LETTERS), length)) for length in lengths]
    words[3], words[9], words[40], words[90] = "it.", "so,", "end.\n", '"yes"'
    words[200], words[300] = "it\u2019s", "caf\u00e9"
    return np.array(words, object)


def documents(count: int, seed: int = 0) -> list[str]:
    """Texts of 0.5 to 1.5 times the mean length, whose words follow Zipf's law."""
    generator = np.random.default_rng(seed)
    lengths = generator.integers(DOCUMENT_WORDS // 2, DOCUMENT_WORDS * 3 // 2, count)
    ranks = (VOCABULARY ** generator.random(lengths.sum())).astype(int) - 1
    return [" ".join(words) for words in np.split(_words()[ranks], lengths.cumsum()[:-1])]
