"""Models, their checkpoints and the registry of architectures."""

# Importing transformers triggers bertre's registration, which fails if a module of this package is partly imported.
import transformers  # noqa: F401
