"""The layers that a WebAnno TSV header declares, and the selection of those to read."""

import re
from dataclasses import dataclass

from bertre.formats.files import Line
from bertre.formats.options import ReadOptions
from bertre.formats.webanno.cells import TokenRow, parse_value
from bertre.utils.errors import BertreError, format_names

FIRST_ANNOTATION_COLUMN = 3

_SPAN_LAYER, _RELATION_LAYER = "#T_SP", "#T_RL"
# Projects seldom annotate relations on these built-in layers, so any other layer takes precedence.
_GRAMMAR_LAYER = re.compile(r"\.api\.(syntax|lexmorph|segmentation)\.")


@dataclass
class Layer:
    kind: str
    name: str
    features: list[str]
    first_column: int
    base_layer_name: str | None

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


def parse_layers(lines: list[Line]) -> list[Layer]:
    layers, column = [], FIRST_ANNOTATION_COLUMN
    for _, line in lines:
        if line.startswith("#Text="):
            break
        if line.startswith("#T_"):
            kind, _, declaration = line.strip().partition("=")
            name, *features = filter(None, declaration.split("|"))
            base_layer_name = features.pop().removeprefix("BT_") if kind == _RELATION_LAYER else None
            layers.append(Layer(kind, name, features, column, base_layer_name))
            column += len(features) + 1 if base_layer_name else max(len(features), 1)
    return layers


def select_layers(layers: list[Layer], options: ReadOptions) -> tuple[Layer | None, Layer | None]:
    """Return the entity layer and the relation layer."""
    span_layers = [layer for layer in layers if layer.kind == _SPAN_LAYER]
    relation_layers = [layer for layer in layers if layer.kind == _RELATION_LAYER]
    entity_layer = _select_layer(span_layers, options.entity_layer, "entity_layer") if options.entity_layer else None
    if entity_layer:
        relation_layers = [layer for layer in relation_layers if layer.base_layer_name == entity_layer.name]
    if relation_layer := _select_layer(relation_layers, options.relation_layer, "relation_layer"):
        return next((item for item in span_layers if item.name == relation_layer.base_layer_name), None), relation_layer
    return entity_layer or _select_layer(span_layers, None, "entity_layer"), None


def select_feature_column(layer: Layer, requested: str | None, rows: list[TokenRow], parameter: str) -> int | None:
    """Return the column of the `requested` feature, or of the only plausible one. None means that there is none."""
    columns = {
        name: layer.first_column + index
        for index, name in enumerate(layer.features)
        if not name.startswith("ROLE_") and "." not in name  # Slots and their target types hold no labels.
    }
    if requested is None:
        if len(columns) < 2:
            return next(iter(columns.values()), None)
        used_names = [name for name, column in columns.items() if _has_values(rows, column)]
        if "value" in columns and ("value" in used_names or layer.short_name == "NamedEntity"):
            return columns["value"]
        if len(used_names) < 2 or _GRAMMAR_LAYER.search(layer.name):
            return columns[(used_names or list(columns))[0]]
    if requested not in columns:
        raise BertreError(
            f"the features of layer {layer.short_name} are {format_names(columns)}; choose one with `{parameter}`"
        )
    return columns[requested]


def _select_layer(layers: list[Layer], requested: str | None, parameter: str) -> Layer | None:
    if requested:
        matches = [layer for layer in layers if requested.lower() in (layer.name.lower(), layer.short_name.lower())]
    else:
        custom = [layer for layer in layers if not _GRAMMAR_LAYER.search(layer.name)] or layers[:1]
        matches = [layer for layer in custom if not any(name.startswith("ROLE_") for name in layer.features)] or custom
    if layers and len(matches) != 1:
        names = format_names(layer.short_name for layer in layers)
        raise BertreError(f"the layers are {names}; choose one with `{parameter}`")
    return matches[0] if matches else None


def _has_values(rows: list[TokenRow], column: int) -> bool:
    return any(parse_value(cell)[0] for row in rows for cell in row.get_values(column))
