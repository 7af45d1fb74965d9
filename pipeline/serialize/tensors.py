"""PyTorch's own pickle of a tensor drops its gradient, and has all that a slice was cut from."""

from typing import Any


def reduce(tensor: Any) -> Any:
    import torch

    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return NotImplemented
    gradient = tensor.grad if tensor.is_leaf else None
    if gradient is None and tensor.untyped_storage().nbytes() <= 2 * tensor.nbytes:
        return NotImplemented
    is_parameter = type(tensor) is torch.nn.Parameter
    return _rebuild, (tensor.detach().clone(), is_parameter, tensor.requires_grad, gradient)


def _rebuild(content: Any, is_parameter: bool, requires_grad: bool, gradient: Any) -> Any:
    import torch

    tensor = torch.nn.Parameter(content, False) if is_parameter else content
    tensor.requires_grad_(requires_grad).grad = gradient
    return tensor
