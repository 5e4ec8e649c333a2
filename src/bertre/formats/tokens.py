"""Text reconstructed from tokens."""

from collections.abc import Sequence
from itertools import accumulate

from bertre.data.documents import Entity
from bertre.data.fields import Span, parse_optional_name, parse_span
from bertre.data.limits import validate_text_length
from bertre.utils.errors import BertreError

_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


class TokenizedText:
    """The tokens joined by `separator`, with Penn Treebank bracket tokens decoded."""

    def __init__(self, tokens: Sequence[str], separator: str = " ") -> None:
        validate_text_length(len(tokens))
        self.text = separator.join(tokens)
        if "B-" in self.text:
            tokens = list(map(_BRACKETS.get, tokens, tokens))
            self.text = separator.join(tokens)
        self._separator_length = len(separator)
        self._cumulative_lengths = [0, *accumulate(map(len, tokens))]

    def get_span(self, first_index: int, last_index: int) -> Span:
        """Return the character offsets of the tokens from `first_index` to `last_index`, inclusive."""
        if type(first_index) is not int or type(last_index) is not int:
            first_index, last_index = parse_span((first_index, last_index), "a token span")
        token_count = len(self._cumulative_lengths) - 1
        if not 0 <= first_index <= last_index < token_count:
            raise BertreError(
                f"tokens {first_index}-{last_index} are not a span of the text (tokens 0-{token_count - 1}); "
                "correct the indices"
            )
        start = self._cumulative_lengths[first_index] + first_index * self._separator_length
        return start, self._cumulative_lengths[last_index + 1] + last_index * self._separator_length

    def create_entity(self, id: str, first_index: int, last_index: int, type: object = None) -> Entity:
        return Entity(id, *self.get_span(first_index, last_index), parse_optional_name(type, "type"))
