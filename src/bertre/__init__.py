"""Relation extraction with BERT: train, compare, share and run a zoo of models."""

from importlib import import_module
from types import ModuleType

import lazy_loader
from wrapt import register_post_import_hook

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _register_with_transformers(transformers: ModuleType) -> None:
    import_module("bertre.models.registry")
    import_module("bertre.inference.pipeline")


# Importing transformers takes seconds, so registration is deferred until something else imports it.
register_post_import_hook(_register_with_transformers, "transformers")
