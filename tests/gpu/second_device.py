"""A second PyTorch device, which computes on the CPU and is as strict as a GPU.

As CUDA does, it refuses to mix its tensors with the CPU's, to hand them to NumPy, and to draw from a CPU generator.
As Apple's MPS does, it refuses arrays of float64. It has no streams, no memory limit and no kernels of its own.

`install` needs PyTorch 2.10 or later. It cannot be undone, so call it only in a process that was started for it.
"""

import functools

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "second"

aten = torch.ops.aten

_COPIES = {aten.copy_, aten._to_copy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_SLOW_IN_HALF_PRECISION = {
    aten.addmm,
    aten.baddbmm,
    aten.bmm,
    aten.convolution,
    aten.convolution_backward,
    aten.mm,
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._scaled_dot_product_flash_attention_for_cpu_backward,
}
# These have no tensor of ours among their arguments, so PyTorch looks for them under the device's dispatch key.
_FACTORIES = [
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.eye.default,
    aten.eye.m,
    aten.linspace.default,
]
_kernels = None


class DeviceTensor(torch.Tensor):
    """A tensor that reports the second device, and keeps its numbers in the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        # PyTorch's own `GradScaler` takes one number through float64 on every device but MPS.
        if values.dtype == torch.float64 and values.ndim > 0:
            raise TypeError("The second device has no float64, as MPS has none.")
        tensor = cls._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=torch.device(NAME, 0),
        )
        tensor.host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, *args, **kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def tolist(self):
        return self.host.tolist()

    def untyped_storage(self):
        """safetensors compares storages to find tensors that share their numbers."""
        return self.host.untyped_storage()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.host.numpy().copy()


def install():
    """Make `NAME` a device that `torch.device` and `--device` accept."""
    from diffusers.utils.torch_utils import _DTYPE_UNSUPPORTED_DEVICES
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    global _kernels  # Kernels stay registered only as long as their library lives.
    _setup_privateuseone_for_python_backend(NAME)
    _kernels = torch.library.Library("aten", "IMPL")
    for factory in _FACTORIES:
        _kernels.impl(factory, functools.partial(_dispatch, factory), "PrivateUse1")
    # `torch.tensor` turns `__torch_dispatch__` off while it reads its data and fills its result.
    _kernels.impl("_local_scalar_dense", lambda tensor: tensor.host.item(), "PrivateUse1")
    _kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    _kernels.impl("scaled_dot_product_attention", _attention, "AutogradPrivateUse1")

    # diffusers works out rotary embeddings in float64, except on the devices that it lists as having none.
    _DTYPE_UNSUPPORTED_DEVICES[torch.float64] |= {NAME}

    backend = getattr(torch, NAME)
    backend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    backend.empty_cache = lambda: None
    torch.accelerator.empty_cache = backend.empty_cache
    # Otherwise `Module.to` assigns to each parameter's `data`, which would leave its `host` behind.
    torch.__future__.set_overwrite_module_params_on_conversion(True)


def _dispatch(operation, *args, **kwargs):
    """Check the arguments, run the CPU's kernel on their numbers, and put the results where they belong."""
    _refuse_mixed_devices(operation, args, kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")

    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.host, (args, kwargs))
    destination = kwargs.get("device")
    if destination is not None:
        host_kwargs["device"] = torch.device("cpu")
    if operation.overloadpacket in _SLOW_IN_HALF_PRECISION:
        results = _compute_in_float32(operation, host_args, host_kwargs)
    else:
        results = operation(*host_args, **host_kwargs)

    if torch.Tag.inplace_view in operation.tags:  # Such as `squeeze_`, after which our tensor needs the new shape too.
        return return_and_correct_aliasing(operation, args, kwargs, args[0])
    if destination is not None and destination.type != NAME:
        return tree_map_only(torch.Tensor, lambda result: result.to(destination), results)
    # PyTorch itself returns the original argument from an operation that works in place.
    return tree_map_only(torch.Tensor, DeviceTensor, results)


def _refuse_mixed_devices(operation, args, kwargs):
    """CUDA's rule: a CPU tensor may be copied, be an index, or be read as a scalar if it has no dimensions."""
    if operation.overloadpacket in _COPIES:
        return
    if operation.overloadpacket in _INDEXING and isinstance(args[0], DeviceTensor):
        args = (args[0], *args[2:])
    written = kwargs.get("out", args[0]) if operation._schema.is_mutable else None
    joins = operation.overloadpacket in (aten.cat, aten.stack)
    for tensor in tree_leaves((args, kwargs)):
        if not isinstance(tensor, torch.Tensor) or isinstance(tensor, DeviceTensor):
            continue
        if tensor.ndim > 0 or tensor is written or joins:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got one on the CPU")


def _compute_in_float32(operation, args, kwargs):
    """Sum in float32 and round once, as tensor cores do. Most CPUs multiply half-precision matrices very slowly."""
    dtype = args[0].dtype
    if dtype not in (torch.float16, torch.bfloat16):
        return operation(*args, **kwargs)
    # The matrices come first. Attention's backward pass takes float32 statistics after them.
    if any(isinstance(matrix, torch.Tensor) and matrix.dtype != dtype for matrix in args[:3]):
        raise RuntimeError(f"Expected all matrices to have the same dtype in {operation}")
    args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs))
    results = operation(*args, **kwargs)
    if operation.overloadpacket is aten._scaled_dot_product_flash_attention_for_cpu:
        attended, statistics = results
        return attended.to(dtype), statistics
    return tree_map_only(torch.Tensor, lambda result: result.to(dtype), results)


def _copy_from(source, target, non_blocking=False):
    target.host.copy_(source)
    return target


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    """A fused kernel, as on a GPU. PyTorch's fallback for an unknown device is several times slower."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    attended, _ = fused(query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)
    return attended
