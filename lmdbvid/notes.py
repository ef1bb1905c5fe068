"""What a command tells its user beside its result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

NUM_EXAMPLES = 5  # how many skipped files, or unmatched rows or keys, a message names


class Notes:
    """Sentences, each said once. In one, "{count}" is how often it was added, and "{examples}" of what."""

    def __init__(self, sentences: Iterable[str] = ()) -> None:
        self._counts = Counter(sentences)
        self._examples: dict[str, list[str]] = {}

    def add(self, sentence: str, example: str | None = None) -> None:
        self._counts[sentence] += 1
        examples = self._examples.setdefault(sentence, [])
        if example is not None and len(examples) < NUM_EXAMPLES and example not in examples:
            examples.append(example)

    def count(self, sentence: str) -> int:
        return self._counts[sentence]

    def __iter__(self) -> Iterator[str]:
        for sentence, count in self._counts.items():
            # Not `format`, since a sentence may quote the user's own braces.
            examples = ", ".join(self._examples.get(sentence, []))
            yield sentence.replace("{count}", f"{count:,}").replace("{examples}", examples)
