"""Colours for entity types and labels."""

from collections import Counter

# Each is legible as text on white.
_COLORS = (
    *("#1d5fd6", "#c2410c", "#15803d", "#a21caf", "#0e7490", "#8a6d00"),
    *("#d11a5b", "#4c1d95", "#5b6472", "#6b3410", "#5f7f00", "#0b2f5e"),
)
_GOLDEN_ANGLE = 137.508


class Palette:
    """Assigns colours in order of first use, so that no two names on a page share one, and counts each name."""

    def __init__(self) -> None:
        self.counts = Counter[str | None]()
        self._colors: dict[str | None, str] = {}

    def add(self, name: str | None) -> None:
        self.get_color(name)
        self.counts[name] += 1

    def get_color(self, name: str | None) -> str:
        if name not in self._colors:
            index = len(self._colors)
            generated_color = f"hsl({index * _GOLDEN_ANGLE % 360:.1f} 70% {26 + 7 * (index % 3)}%)"
            self._colors[name] = _COLORS[index] if index < len(_COLORS) else generated_color
        return self._colors[name]
