"""Device capabilities, and the choice of precision."""

import torch

from bertre.runtime.precision import Precision
from bertre.utils.validation import validate_value


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def move_tensor(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `tensor` on `device`. Unlike a plain copy, one to a CUDA device does not wait for the queued kernels."""
    if tensor.device == device:
        return tensor
    return (
        tensor.pin_memory().to(device, non_blocking=True)
        if tensor.is_cpu and device.type == "cuda"
        else tensor.to(device)
    )


def has_native_bf16(device: torch.device) -> bool:
    """Return True if `device` has bf16 instructions, as opposed to emulating them."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """Return True if `precision` is "bf16", or is "auto" and `device` has native bf16."""
    validate_value("precision", precision, Precision)
    return has_native_bf16(device) if precision == "auto" else precision == "bf16"
