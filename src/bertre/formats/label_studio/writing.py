"""Writing documents as Label Studio tasks, with their entities and relations as a prediction."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from html import escape
from statistics import fmean
from typing import TextIO

from bertre.data.documents import Document, Entity
from bertre.formats.base import Row
from bertre.formats.label_studio.metadata import METADATA_KEY, UNTYPED_LABEL, build_metadata, get_region_id
from bertre.formats.options import WriteOptions

_MODEL_VERSION = "bertre"


def write_tasks(documents: Iterable[Document], stream: TextIO, options: WriteOptions) -> None:
    """Write a JSON array of tasks, and note the labelling configuration that displays them."""
    schema = options.schema
    types = set(schema.entity_types or () if schema else ())
    labels = set(schema.labels or () if schema else ()) - {schema and schema.negative_label}
    stream.write("[")
    for index, document in enumerate(documents):
        types.update(entity.type or UNTYPED_LABEL for entity in document.entities)
        labels.update(relation.label for relation in document.relations or () if relation.label)
        if count := len(document.concept_relations):
            options.report.add_skipped("concept relation", "Label Studio links only mentions", document.location, count)
        task = _build_task(document, {*document.symmetric_labels, *(schema and schema.symmetric or ())})
        stream.write((",\n" if index else "\n") + json.dumps(task, ensure_ascii=False, default=str))
    stream.write("\n]\n")
    options.report.add_note(f"The labeling interface for these tasks: {_build_interface(types, labels)}", logging.INFO)


def _build_task(document: Document, symmetric_labels: Collection[str]) -> Row:
    # A symmetric relation is read back as one relation each way, and both need its attributes.
    relations = document.relations or []
    reverses = [replace(item, head=item.tail, tail=item.head) for item in relations if item.label in symmetric_labels]
    keys = {(item.head, item.tail, item.label) for item in relations}
    linked = replace(document, relations=relations + [r for r in reverses if (r.head, r.tail, r.label) not in keys])
    data = {"text": document.text, "id": document.id, METADATA_KEY: build_metadata(linked)}
    task: Row = {"data": data | {key: value for key, value in document.extra.items() if key not in data}}
    if document.entities or not document.raw:
        regions = [_build_region(entity, document.text) for entity in document.entities]
        prediction: Row = {"model_version": _MODEL_VERSION, "result": regions + _build_links(linked)}
        if scores := [relation.score for relation in relations if relation.score is not None]:
            prediction["score"] = fmean(scores)
        task["predictions"] = [prediction]
    return task


def _build_region(entity: Entity, text: str) -> Row:
    value = {"start": entity.start, "end": entity.end, "text": text[entity.start : entity.end]}
    region = {"id": get_region_id(entity.id), "from_name": "label", "to_name": "text", "type": "labels"}
    return (
        region
        | {"value": value | {"labels": [entity.type or UNTYPED_LABEL]}}
        | ({} if entity.score is None else {"score": entity.score})
    )


def _build_links(document: Document) -> list[Row]:
    """The editor keeps only the first link from one region to another, so a link has all the labels of its pair."""
    labels: dict[tuple[str, str], set[str]] = defaultdict(set)
    for relation in document.relations or ():
        labels[relation.head, relation.tail].update([relation.label] if relation.label else [])
    links = []
    for head, tail in list(labels):
        if (pair_labels := labels.pop((head, tail), None)) is None:
            continue
        if is_bidirectional := labels.get((tail, head)) == pair_labels:
            del labels[tail, head]
        link = {"type": "relation", "from_id": get_region_id(head), "to_id": get_region_id(tail)}
        links.append(link | {"direction": "bi" if is_bidirectional else "right", "labels": sorted(pair_labels)})
    return links


def _build_interface(types: Iterable[str], labels: Iterable[str]) -> str:
    """The editor removes a label that the interface does not list."""

    def format_tags(name: str, values: Iterable[str]) -> str:
        return "".join(f'<{name} value="{escape(value)}"/>' for value in sorted(values))

    return (
        f"<View><Relations>{format_tags('Relation', labels)}</Relations>"
        f'<Labels name="label" toName="text">{format_tags("Label", types)}</Labels>'
        '<Text name="text" value="$text"/></View>'
    )
