"""Merging of concurrent requests into pipeline calls, which run on one thread."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from threading import Lock

from bertre.data.documents import Document
from bertre.inference.pipeline import RelationClassificationPipeline, Relations

# A request queues one shard at a time, so a large one delays the others by one batch, not by its whole duration.
_SHARD_CHARACTERS = 16_000
_BATCH_CHARACTERS = 64_000


@dataclass
class _Shard:
    documents: list[Document]
    parameters: Mapping[str, object]
    future: Future[list[Relations]] = field(default_factory=Future)


class RequestBatcher:
    """Runs the documents that queued up during one pipeline call in the next one. It never waits to fill a batch."""

    def __init__(self, pipeline: RelationClassificationPipeline) -> None:
        self.pipeline = pipeline
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="bertre-model")
        self._queue: list[_Shard] = []
        self._lock = Lock()

    async def predict_documents(
        self,
        documents: list[Document],
        parameters: Mapping[str, object],
        validate_client: Callable[[], Awaitable[None]],
    ) -> list[Relations]:
        """Return `pipeline(documents, **parameters)`, for the output of `pipeline.validate_inputs`.

        `validate_client` is awaited before each shard, and raises an error to abandon the request.
        """
        results: list[Relations] = []
        for shard_documents in _split_documents(documents):
            await validate_client()
            with self._lock:
                self._queue.append(shard := _Shard(shard_documents, parameters))
            self._executor.submit(self._run_batch)
            try:
                results += await asyncio.wrap_future(shard.future)
            except Exception:
                # The cause may be in another request, so only a call for this request alone can decide the reply.
                return await asyncio.wrap_future(self._executor.submit(self.pipeline, documents, **parameters))
        return results

    def _run_batch(self) -> None:
        if not (batch := self._dequeue_batch()):
            return
        try:
            documents = [document for shard in batch for document in shard.documents]
            results = iter(self.pipeline(documents, **batch[0].parameters))
        except BaseException as error:  # A panic in the tokenizer is not an `Exception`.
            for shard in batch:
                shard.future.set_exception(RuntimeError(error))
        else:
            for shard in batch:
                shard.future.set_result(list(islice(results, len(shard.documents))))

    def _dequeue_batch(self) -> list[_Shard]:
        """Remove the oldest shard from the queue, with the next ones that have the same parameters."""
        batch: list[_Shard] = []
        character_count = 0
        with self._lock:
            shards, self._queue = self._queue, []
            for shard in shards:
                if character_count >= _BATCH_CHARACTERS or shard.parameters != shards[0].parameters:
                    self._queue.append(shard)
                elif shard.future.set_running_or_notify_cancel():
                    batch.append(shard)
                    character_count += sum(len(document.text) for document in shard.documents)
        return batch


def _split_documents(documents: list[Document]) -> Iterator[list[Document]]:
    start = character_count = 0
    for end, document in enumerate(documents, 1):
        character_count += len(document.text)
        if character_count >= _SHARD_CHARACTERS or end == len(documents):
            yield documents[start:end]
            start, character_count = end, 0
