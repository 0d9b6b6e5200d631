"""A second device with the CPU's arithmetic and CUDA's rules. Installing it changes the process for good.

It refuses what CUDA refuses: tensors or generators of two devices in one operation, and NumPy's access to
a device tensor. `call` also refuses the backward passes that CUDA cannot repeat exactly.
"""

import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from doubledip.models import device, rough

NAME = "simulated"
aten = torch.ops.aten
#: The operations that have run on the device.
OPERATIONS = set()
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
UNREPEATABLE = {
    aten.upsample_bilinear2d_backward,
    aten._upsample_bilinear2d_aa_backward,
    aten.upsample_bicubic2d_backward,
    aten._adaptive_avg_pool2d_backward,
    aten.grid_sampler_2d_backward,
}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=f"{NAME}:0", **layout
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return DeviceTensor(parts["held"])

    def __repr__(self):
        return f"DeviceTensor{tuple(self.shape)}"

    def __getitem__(self, index):
        """torch would turn a list into a device tensor by a path that Python cannot intercept."""
        return super().__getitem__(torch.tensor(index) if isinstance(index, list) else index)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a device tensor to numpy")
        return self.detach().cpu().numpy()


class _Mode(TorchDispatchMode):
    """Catches the operations that make a device tensor out of nothing, or out of a CPU tensor."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _is_ours(place):
    return place is not None and torch.device(place).type == NAME


def _check(operation, args, tensors):
    kind = operation.overloadpacket
    on_cpu = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor) and tensor.ndim]
    if kind in INDEXING:  # The indices alone may be on the CPU.
        mixed = not isinstance(args[0], DeviceTensor) or any(t is v for t in on_cpu for v in args[2:3])
    else:
        mixed = on_cpu and kind not in COPIES and any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    if mixed:
        raise RuntimeError(f"{operation} expected all tensors to be on the same device")


def _run(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    ours = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, DeviceTensor)}
    arrives = _is_ours(kwargs.get("device"))
    if not ours and not arrives:
        return operation(*args, **kwargs)
    _check(operation, args, tensors)
    OPERATIONS.add(operation.overloadpacket)
    plain, named = tree_map(lambda x: x.held if isinstance(x, DeviceTensor) else x, (args, kwargs))
    if arrives:
        named["device"] = torch.device("cpu")
    if operation is aten.convolution_overrideable.default:
        result = aten.convolution(*plain)
    elif operation is aten.convolution_backward_overrideable.default:
        result = aten.convolution_backward(*plain[:3], [len(plain[2])], *plain[3:])
    else:
        result = operation(*plain, **named)
    if operation is aten.copy_.default:
        return args[0]
    if kwargs.get("device") is not None and not arrives:
        return result

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        return ours[id(value)] if operation._schema.is_mutable and id(value) in ours else DeviceTensor(value)

    result = tree_map(wrap, result)
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, args, kwargs, result)
    return result


def _install_generators():
    """torch has no generator for a device written in Python, so a CPU generator claims to be one."""
    real = torch.Generator

    class AnyGenerator(type(real)):
        def __instancecheck__(cls, value):
            return isinstance(value, real)

    class Generator(real, metaclass=AnyGenerator):
        def __new__(cls, device="cpu"):
            generator = real.__new__(cls)
            generator.claimed = torch.device(device)
            return generator

        @property
        def device(self):
            return self.claimed

    def drawing(draw):
        def on_device(*args, generator=None, device=None, **kwargs):
            if generator is not None and _is_ours(generator.device) != _is_ours(device):
                raise RuntimeError("expected a generator of the same device")
            return draw(*args, generator=generator, device=None if _is_ours(device) else device, **kwargs).to(
                device
            )

        return on_device

    torch.Generator = Generator
    for name in ("rand", "randn", "randint", "randperm"):
        setattr(torch, name, drawing(getattr(torch, name)))


def _built_on_cpu(build):
    return lambda *args, device=None, **kwargs: build(*args, **kwargs).to(device)


def _with_device(function):
    def wrapped(*arguments):
        with _Mode(), torch.autograd.set_multithreading_enabled(False):
            function(*arguments)

    return wrapped


def call(function, *arguments):
    """Call a function that must use the device, and only in ways that CUDA can repeat."""
    OPERATIONS.clear()
    _with_device(function)(*arguments)
    assert OPERATIONS, "the device was not used"
    assert not OPERATIONS & UNREPEATABLE, "not deterministic on CUDA"


def install():
    """From now on doubledip takes the device for its GPU, in every thread."""
    _setup_privateuseone_for_python_backend(NAME)
    _install_generators()
    torch.tensor, torch.as_tensor = _built_on_cpu(torch.tensor), _built_on_cpu(torch.as_tensor)
    threading.Thread.run = _with_device(threading.Thread.run)
    torch.set_num_threads(1)
    device.GPU = NAME
    rough.fast_dtype = lambda _: torch.float32  # The device has no bfloat16, and the CPU is to match it.
