"""Execution of an exported model by OpenVINO."""

import hashlib
from collections.abc import Iterator, Sequence

from bertre.backends.base import Backend, Inputs
from bertre.models.base import RelationOutput
from bertre.models.exported import ExportedForRelationClassification


class OpenVinoBackend(Backend[ExportedForRelationClassification]):
    def _compute_outputs(self, batches: Sequence[Inputs]) -> Iterator[RelationOutput]:
        return (self.model(**inputs, precision=self.precision) for inputs in batches)

    def _hash_weights(self) -> str:
        return "".join(hashlib.sha256(graph.content).hexdigest() for graph in self.model.graphs.values())
