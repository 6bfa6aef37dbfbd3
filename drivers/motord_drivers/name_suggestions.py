"""Suggestions for a misspelled name, for use in error messages."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

MIN_SIMILARITY = 0.75
"""The similarity ratio of a four-letter word with two letters transposed."""
MAX_LISTED_CHOICES = 12
MAX_NAME_LENGTH = 100


def find_closest_match(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice most similar to `word`, or None if none is similar enough.

    A match may differ by case, by a typo, or by words that `word` omits.
    """
    word = word[:MAX_NAME_LENGTH].casefold()
    best_match, best_similarity = None, 0.0
    for choice in choices:
        folded_choice = choice.casefold()
        similarity = SequenceMatcher(None, word, folded_choice).ratio()
        is_word_subset = set() < _split_words(word) <= _split_words(folded_choice)
        if similarity > best_similarity and (similarity >= MIN_SIMILARITY or is_word_subset):
            best_match, best_similarity = choice, similarity
    return best_match


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return an error message suffix that suggests the closest match to `word`.

    Without a match it lists `choices`, or is empty if they exceed `MAX_LISTED_CHOICES`.
    """
    names = list(dict.fromkeys(choices))
    if closest_match := find_closest_match(word, names):
        return f"; did you mean {closest_match!r}?"
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= MAX_LISTED_CHOICES else ""


def _split_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name))
