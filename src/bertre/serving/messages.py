"""The body of a prediction request: its parsing, and the OpenAPI description of the endpoint."""

from codecs import BOM_UTF8
from dataclasses import fields
from typing import Any, get_type_hints

import msgspec

from bertre.inference.options import DecodingOptions, ScoringOptions
from bertre.utils.errors import BertreError, format_names
from bertre.utils.validation import PositiveInt

# An allowlist, because other options of the pipeline name files and models.
_PARAMETER_NAMES = (
    "threshold", "probabilities", "top_k", "entities", "candidates", "max_sentence_distance", "type_map",
    "column_map", "concept_map", "precision", "batch_size",
)  # fmt: skip
# A larger batch of long sequences could exhaust the memory that all requests share.
_MAX_BATCH_SIZE = 128

_ERROR_DESCRIPTIONS = {
    400: "The JSON, an input or a parameter is invalid.",
    408: "The body did not arrive in time.",
    413: "The body or the number of pairs is over the server's limit.",
    503: "The queue is full.",
}

Input = str | dict[str, Any]


class PredictionRequest(msgspec.Struct, forbid_unknown_fields=True):
    inputs: Input | list[Input]
    parameters: dict[str, Any] | None = None


def parse_request(body: bytes) -> PredictionRequest:
    """Decode `body` and validate the names of its parameters. The pipeline validates their values and the inputs."""
    try:
        request = msgspec.json.decode(body.removeprefix(BOM_UTF8), type=PredictionRequest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BertreError(f'the body must be UTF-8 JSON like {{"inputs": …, "parameters": {{…}}}}: {error}') from None
    parameters = request.parameters or {}
    if unknown_names := parameters.keys() - _PARAMETER_NAMES:
        raise BertreError(
            f"a request cannot set {format_names(unknown_names)}; its parameters are {format_names(_PARAMETER_NAMES)}"
        )
    if not isinstance(parameters.get("concept_map"), dict | None):
        raise BertreError("a request cannot set concept_map to a file; pass an object of synonyms and concept ids")
    if isinstance(batch_size := parameters.get("batch_size"), int) and batch_size > _MAX_BATCH_SIZE:
        raise BertreError(f"`batch_size` must be at most {_MAX_BATCH_SIZE} in a request, got {batch_size}")
    return request


def build_openapi_operation() -> dict[str, object]:
    """Return the `requestBody` and `responses` of `POST /predict`."""
    mapping = msgspec.json.schema(dict[str, str])
    parameters = {
        "type_map": mapping | {"description": "rename entity types"},
        "column_map": mapping | {"description": "the input's key for each field"},
        "concept_map": mapping | {"description": "the concept id of each synonym"},
        "top_k": msgspec.json.schema(PositiveInt | None) | {"description": "labels per pair, or null for all"},
    }
    for options_class in (DecodingOptions, ScoringOptions):
        annotations = get_type_hints(options_class, include_extras=True)
        for item in fields(options_class):
            if item.name in _PARAMETER_NAMES and item.name not in parameters:
                parameters[item.name] = msgspec.json.schema(annotations[item.name])
                parameters[item.name]["description"] = item.metadata["help"]
    inputs = msgspec.json.schema(Input | list[Input]) | {
        "description": "Raw text, a marked sentence or a document, or a list of them.",
        "examples": ["<e1>Aspirin</e1> inhibits <e2>COX-1</e2>."],
    }
    request = _build_object_schema(inputs=inputs, parameters=_build_object_schema(**parameters))
    argument = {"type": "object", "description": "An entity with its text, or a concept."}
    score = msgspec.json.schema(float | None)
    relation = _build_object_schema(head=argument, tail=argument, label=msgspec.json.schema(str | None), score=score)
    relations = {"type": "array", "items": relation}
    result = {"anyOf": [relations, {"type": "array", "items": relations}]}
    error = _build_content(_build_object_schema(detail={"type": "string"}))
    return {
        "requestBody": {"required": True, **_build_content(request | {"required": ["inputs"]})},
        "responses": {"200": {"description": "The relations, or a list of them per input.", **_build_content(result)}}
        | {str(status): {"description": text, **error} for status, text in _ERROR_DESCRIPTIONS.items()},
    }


def _build_object_schema(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties}


def _build_content(schema: object) -> dict[str, object]:
    return {"content": {"application/json": {"schema": schema}}}
