"""Worker processes whose results arrive in order, and which can call functions in their parent.

Workers are forked, so they start at once and share the model's memory. A forked process can use neither an
accelerator nor its parent's thread pools, which is why it needs `call_in_parent`.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from io import BytesIO
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any, Generic, Protocol, TypeVar

import torch

from bertre.inference.options import WorkerCount
from bertre.utils.errors import BertreError
from bertre.utils.validation import validate_value

Task = TypeVar("Task")
Value = TypeVar("Value")


class PartialResult(Protocol):
    ends_block: bool
    """Whether this is the last result of its task."""


Result = TypeVar("Result", bound=PartialResult)

# These bound the memory of results that wait for an earlier task.
_PENDING_TASKS_PER_WORKER = _PENDING_RESULTS_PER_TASK = 2

# In a worker: the connection to the parent, and the functions that the parent runs.
_parent: tuple[Connection, Sequence[Callable[..., Any]]] | None = None


@dataclass
class _Worker:
    process: BaseProcess
    connection: Connection

    def send(self, message: object) -> None:
        try:
            _send_message(self.connection, message)
        except ConnectionError:
            raise self._create_exit_error() from None

    def receive(self) -> Any:
        try:
            return pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            raise self._create_exit_error() from None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()

    def _create_exit_error(self) -> BertreError:
        self.process.join()
        return BertreError(
            f"a worker process ended with exit code {self.process.exitcode}; if memory ran out, lower `num_workers`"
        )


@dataclass
class _Job(Generic[Result]):
    """A task that has been started. `worker` is None once all its results have been received."""

    worker: _Worker | None
    results: deque[Result | Exception] = field(default_factory=deque)


@dataclass
class _Call:
    function_index: int
    arguments: tuple[object, ...]


def validate_worker_count(num_workers: WorkerCount) -> None:
    validate_value("num_workers", num_workers, WorkerCount)
    if num_workers not in (0, 1, "auto") and not hasattr(os, "fork"):
        raise BertreError("`num_workers` needs a system that can fork processes, such as Linux; omit it")


def map_in_workers(
    function: Callable[[Task], Iterable[Result]],
    tasks: Iterator[Task],
    worker_count: int,
    parent_functions: Sequence[Callable[..., Any]] = (),
) -> Generator[Result, None, None]:
    """Yield the results of `function` for each task, and raise any error, in the order of a single process.

    Each worker gets its tasks in their original order. Closing the generator stops the workers.
    """
    with ExitStack() as stack:
        idle_workers = [_start_worker(function, parent_functions, stack) for _ in range(worker_count)]
        jobs: deque[_Job[Result]] = deque()
        while True:
            while idle_workers and len(jobs) < _PENDING_TASKS_PER_WORKER * worker_count:
                if (job := _start_job(tasks, idle_workers)) is None:
                    break
                jobs.append(job)
            if not jobs:
                return
            # Workers are served first, so that they do not wait while the caller handles a result.
            if _receive_messages(jobs, idle_workers, parent_functions) or not jobs[0].results:
                continue
            if isinstance(result := jobs[0].results.popleft(), Exception):
                raise result
            if result.ends_block:
                jobs.popleft()
            yield result


def is_worker() -> bool:
    return _parent is not None


def call_in_parent(function: Callable[..., Value], *arguments: object) -> Value:
    """Call `function`. In a worker, the parent calls it if it is one of `parent_functions`."""
    if _parent is None or function not in _parent[1]:
        return function(*arguments)
    connection, functions = _parent
    _send_message(connection, _Call(functions.index(function), arguments))
    return pickle.loads(connection.recv_bytes())


def _start_job(tasks: Iterator[Task], idle_workers: list[_Worker]) -> _Job | None:
    try:
        task = next(tasks)
    except StopIteration:
        return None
    except Exception as error:
        return _Job(None, deque([error]))
    idle_workers[-1].send(task)
    return _Job(idle_workers.pop())


def _receive_messages(
    jobs: deque[_Job], idle_workers: list[_Worker], parent_functions: Sequence[Callable[..., Any]]
) -> bool:
    """Handle the pending messages, and return True if there were any. Wait for one unless a result is ready."""
    running = {
        job.worker.connection: (job, job.worker)
        for job in jobs
        if job.worker and len(job.results) < _PENDING_RESULTS_PER_TASK
    }
    ready = wait(list(running), 0 if jobs[0].results else None)
    for job, worker in (item for connection, item in running.items() if connection in ready):
        if isinstance(message := worker.receive(), _Call):
            try:
                value = parent_functions[message.function_index](*message.arguments)
            except Exception as error:
                message = error
            else:
                worker.send(value)
                continue
        job.results.append(message)
        if isinstance(message, Exception):
            job.worker = None
        elif message.ends_block:
            job.worker = None
            idle_workers.append(worker)
    return bool(ready)


def _start_worker(
    function: Callable[[Task], Iterable[Result]], parent_functions: Sequence[Callable[..., Any]], stack: ExitStack
) -> _Worker:
    context = multiprocessing.get_context("fork")
    connection, child_connection = context.Pipe()
    process = context.Process(target=_run_worker, args=(function, child_connection, parent_functions), daemon=True)
    # The worker inherits the mask, so that Ctrl-C interrupts only the parent, which then stops it.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        process.start()
        stack.callback((worker := _Worker(process, connection)).stop)
    finally:
        child_connection.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    return worker


def _run_worker(
    function: Callable[[Task], Iterable[Result]], connection: Connection, parent_functions: Sequence[Callable[..., Any]]
) -> None:
    global _parent
    _parent = connection, parent_functions
    gc.freeze()  # A collection would copy the parent's pages, and could free its CUDA tensors.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    Thread(target=_exit_with_parent, daemon=True).start()
    try:
        while True:
            for result in function(pickle.loads(connection.recv_bytes())):
                _send_message(connection, result)
    except Exception as error:
        if not isinstance(error, BertreError):
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        _send_message(connection, error)


def _exit_with_parent() -> None:
    """An orphan would keep the lock on the output, which blocks the run that resumes it."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


class _Pickler(pickle.Pickler):
    """Sends a tensor as an array. `Connection.send` would move each to shared memory, which is small in containers."""

    def reducer_override(self, value: object) -> Any:
        return (torch.from_numpy, (value.numpy(),)) if isinstance(value, torch.Tensor) else NotImplemented


def _send_message(connection: Connection, message: object) -> None:
    _Pickler(buffer := BytesIO()).dump(message)
    connection.send_bytes(buffer.getbuffer())
