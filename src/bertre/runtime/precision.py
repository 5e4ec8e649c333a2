"""The values of the `precision` option. Importable without torch."""

from typing import Literal

Precision = Literal["auto", "fp32", "bf16"]
