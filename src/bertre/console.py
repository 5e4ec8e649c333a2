"""Logging and error handling for command-line programs."""

import logging
import sqlite3
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from types import ModuleType

from wrapt import register_post_import_hook

from bertre.runtime.tuning import tune_process
from bertre.utils.errors import BertreError
from bertre.utils.options import replace_parameters_with_flags


@contextmanager
def command_line_messages() -> Iterator[None]:
    """Run a block as a command-line program.

    The process is tuned with `tune_process`, bertre's log goes to stderr, messages name flags in place of
    parameters, and invalid input ends the program with a one-line error.
    """
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # As in files, whatever the locale.
    tune_process()
    register_post_import_hook(_hide_weight_progress_bars, "transformers")
    logger, handler = logging.getLogger("bertre"), _ConsoleHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    except BrokenPipeError:
        sys.stdout = None  # Otherwise the flush at exit raises the error again.
        sys.exit(141)
    except (BertreError, OSError, sqlite3.OperationalError) as error:
        print(replace_parameters_with_flags(f"error: {error}"), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)


class _ConsoleHandler(logging.StreamHandler):
    """Emits each distinct message once, because validation data is scored after every epoch."""

    def __init__(self) -> None:
        super().__init__()
        self._emitted_messages: deque[str] = deque(maxlen=1000)  # Bounded, since a server runs indefinitely.

    def format(self, record: logging.LogRecord) -> str:
        return replace_parameters_with_flags(super().format(record))

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._emitted_messages:
            self._emitted_messages.append(record.getMessage())
            super().emit(record)


def _hide_weight_progress_bars(transformers: ModuleType) -> None:
    """Hide the progress bars of loading and saving weights, which are brief. Downloads keep theirs."""
    from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars

    if not are_progress_bars_disabled():
        transformers.logging.disable_progress_bar()
        enable_progress_bars()
