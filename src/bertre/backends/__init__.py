"""Model execution: PyTorch, oneDNN and OpenVINO, with ONNX export and quantization."""

# Importing transformers runs bertre's registration, which must not find one of these modules partially imported.
import transformers  # noqa: F401
