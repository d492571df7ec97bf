"""A device that computes on the CPU, but keeps a GPU's rules: placement, limited memory, and TF32 when that is on.

torch cannot undo `install`, so it is for a process of its own, with one thread.
"""

import math

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

from neuralhelm.mgcfnn import layers
from neuralhelm.support import devices
from neuralhelm.support.memory import CPU

NAME = "pretend"

aten = torch.ops.aten
# A GPU takes the indices of these from the CPU too.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm}


class Placed(torch.Tensor):
    """A tensor that reports the pretend device, and keeps its numbers in `values_on_cpu`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        strides = {} if values.is_sparse else {"strides": values.stride(), "storage_offset": values.storage_offset()}
        placed = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=f"{NAME}:0", **strides)
        torch._C._set_conj(placed, values.is_conj())
        torch._C._set_neg(placed, values.is_neg())
        placed.values_on_cpu = values
        return placed

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return CARD.__torch_dispatch__(operation, types, args, kwargs)

    def __repr__(self):
        return f"Placed({self.values_on_cpu})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("A tensor on a GPU cannot be a NumPy array.")
        return self.detach().cpu().numpy(force=True)

    def tolist(self):
        return self.cpu().tolist()

    def follow_layout(self):
        """After an operation in place has changed the shape or the strides of the values."""
        values = self.values_on_cpu
        if (self.shape, self.stride()) != (values.shape, values.stride()):
            with torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
                torch._C._set_meta_in_tls_dispatch_include(True)
                self.set_(Placed(values).untyped_storage(), values.storage_offset(), values.shape, values.stride())


class Card(TorchDispatchMode):
    """It counts its `allocations`, and refuses any of over `largest` bytes."""

    allocations, largest = 0, math.inf

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = tensors_in((*args, *kwargs.values()))
        target = kwargs.get("device")
        has_placed, goes_there = any(isinstance(each, Placed) for each in tensors), target and target.type == NAME
        if not (has_placed or goes_there):
            return operation(*args, **kwargs)
        if has_placed:
            require_one_device(operation, args, tensors)
        plain_args, plain_kwargs = mapped(unwrapped, args), {key: mapped(unwrapped, kwargs[key]) for key in kwargs}
        if goes_there:
            plain_kwargs["device"] = CPU
        if uses_tf32(operation):
            plain_args = mapped(with_ten_bits, plain_args)
        keys, let_through = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
        with let_through(keys.Conjugate, False), let_through(keys.Negative, False):
            result = operation(*plain_args, **plain_kwargs)
        if target and not goes_there:
            return result
        written = {id(unwrapped(each)): each for each in tensors} if operation._schema.is_mutable else {}
        return mapped(lambda each: self._placed(each, written, operation.is_view), result)

    def _placed(self, result, written, is_view):
        if not isinstance(result, torch.Tensor):
            return result
        if (owner := written.get(id(result))) is not None:
            if isinstance(owner, Placed):
                owner.follow_layout()
            return owner
        self.allocations += not is_view
        if not (is_view or result.is_sparse) and result.nbytes > self.largest:
            raise torch.OutOfMemoryError(f"The pretend device has no room for {result.nbytes} bytes.")
        return Placed(result)


CARD = Card()


def tensors_in(values):
    """Arguments nest one deep, and torch's general walk through them is slower than most operations."""
    leaves = (leaf for value in values for leaf in (value if isinstance(value, list | tuple) else [value]))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def mapped(function, value):
    return type(value)([mapped(function, each) for each in value]) if type(value) in (list, tuple) else function(value)


def unwrapped(value):
    return value.values_on_cpu if isinstance(value, Placed) else value


def require_one_device(operation, args, tensors):
    """Only a copy, an index, or a single number that is not written to may come from the CPU."""
    if operation.overloadpacket is aten.copy_:
        return
    is_indexing = operation.overloadpacket in INDEXING
    strays = [each for each in ([args[0], *args[2:3]] if is_indexing else tensors) if not isinstance(each, Placed)]
    is_target = is_indexing or operation._schema.is_mutable
    if any(each.ndim or (is_target and each is args[0]) for each in strays):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}.")


def uses_tf32(operation):
    if operation.overloadpacket in PRODUCTS:
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return operation.overloadpacket is aten.convolution and torch.backends.cudnn.conv.fp32_precision == "tf32"


def with_ten_bits(value):
    if not isinstance(value, torch.Tensor) or value.is_sparse or value.dtype not in (torch.float32, torch.complex64):
        return value
    parts = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value.resolve_neg()
    rounded = ((parts.contiguous().view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)
    return torch.view_as_complex(rounded) if value.is_complex() else rounded


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return cls.__base__()


def install():
    """Make the pretend device the GPU that neuralhelm finds, and return it."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    devices._find_gpu = lambda index: torch.device(NAME, 0)
    # These go around torch's dispatcher, or need what a wrapper lacks: a sparse layout, a generator, true aliasing.
    sparse_product = torch.sparse.mm
    torch.sparse.mm = lambda a, b: (
        CARD.__torch_dispatch__(aten._sparse_mm.default, (), (a, b)) if isinstance(a, Placed) else sparse_product(a, b)
    )
    torch.Generator = _Generator
    layers.empty = lambda *arguments: None
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    CARD.__enter__()
    return torch.device(NAME, 0)
