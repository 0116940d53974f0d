"""An accelerator that computes on the CPU, refuses what CUDA refuses, and notes each time that the host would wait.

Importing this file claims torch's one slot for a vendor's device, so these tests run in a process of their own.
"""

import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from lit_runner.hardware.native import NativeAccelerator

aten = torch.ops.aten
NAME = "pretend"
_READS = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten._unique2}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WITHOUT_KERNEL = {aten._pdist_forward}  # As on Apple's GPU.


class _DeviceModule(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return []

    def set_device(self, index):
        pass

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


backend_registration._setup_privateuseone_for_python_backend(NAME, _DeviceModule())
torch.autograd.set_multithreading_enabled(False)  # The modes below are of one thread.
DEVICE = torch.device(NAME, 0)


@dataclass
class State:
    waits: list[str] = field(default_factory=list)
    capacity: float = float("inf")
    used: int = 0
    peak: int = 0
    allocated: set[int] = field(default_factory=set)

    def allocate(self, tensor):
        storage = tensor.untyped_storage()
        if id(storage) in self.allocated:
            return
        if self.used + storage.nbytes() > self.capacity:
            raise torch.OutOfMemoryError("The pretend device is full.")
        self.used += storage.nbytes()
        self.peak = max(self.peak, self.used)
        self.allocated.add(id(storage))
        weakref.finalize(storage, self._free, id(storage), storage.nbytes())

    def _free(self, key, size):
        self.allocated.discard(key)
        self.used -= size


state = State()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        state.allocate(values)
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.held = values
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})


def _is_there(tensor):
    return isinstance(tensor, DeviceTensor)


def _note_copy(source, to_device, non_blocking):
    if _is_there(source) and not to_device:
        state.waits.append("a read")
    elif to_device and not _is_there(source):
        if not non_blocking:
            state.waits.append("a blocking copy")
        elif not getattr(source, "is_page_locked", False):
            state.waits.append("a copy from pageable memory")


def _check(name, args, tensors):
    if name in _WITHOUT_KERNEL:
        raise NotImplementedError(f"{name} has no kernel on this device.")
    if name in _INDEXING:
        if not _is_there(args[0]):
            raise RuntimeError("A tensor on the device indexes one on the host.")
        for index in (each for each in args[1] if each is not None):
            if index.dtype == torch.bool or not _is_there(index):
                state.waits.append("an index by a mask, or from the host")
    elif any(each.dim() and not _is_there(each) for each in tensors):
        raise RuntimeError(f"{name} got tensors on two devices.")
    if name in _READS:
        state.waits.append(f"a read by {name}")


def _compute(operator, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    asked, name = kwargs.get("device"), operator.overloadpacket
    ends_there = any(map(_is_there, tensors)) if asked is None else asked.type == NAME
    if not ends_there and not any(map(_is_there, tensors)):
        return operator(*args, **kwargs)
    if name is aten._to_copy:
        _note_copy(args[0], ends_there, kwargs.get("non_blocking"))
    elif name is aten.copy_:
        _note_copy(args[1], _is_there(args[0]), any(args[2:]))
    else:
        _check(name, args, tensors)
    plain_args, plain_kwargs = tree_map_only(DeviceTensor, lambda each: each.held, (args, kwargs))
    result = operator(*plain_args, **plain_kwargs | ({} if asked is None else {"device": torch.device("cpu")}))
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, args[0])
    written = {id(getattr(each, "held", each)): each for each in tensors if operator._schema.is_mutable}

    def placed(values):
        return written[id(values)] if id(values) in written else DeviceTensor(values) if ends_there else values

    return tree_map_only(torch.Tensor, placed, result)


class _Creation(TorchDispatchMode):
    """Sees the operators that make a tensor on the device out of none."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})


class _HostCalls(TorchFunctionMode):
    """Sees the calls that never reach the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.pin_memory:
            pinned = args[0].clone()
            pinned.is_page_locked = True
            return pinned
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")).startswith(NAME):
            return args[0] if _is_there(args[0]) else function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        return function(*args, **kwargs)


class PretendAccelerator(NativeAccelerator):
    device_type, package, backend, how_to_install, compiles_shapes = NAME, "torch", "gloo", "", False

    @classmethod
    def auto_device_count(cls):
        return 1


@contextmanager
def running():
    with _HostCalls(), _Creation():
        yield state
