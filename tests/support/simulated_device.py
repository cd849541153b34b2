"""A simulated CUDA or MPS device that computes on the CPU, so device code runs on real values.

A tensor is on the device if its storage is marked. The simulation rejects cause the real device
rejects: operands on different devices, host synchronization during graph capture, and float64 on
MPS. A graph replays its recorded operations without the surrounding Python. Kernels, streams and
the allocator are not simulated.
"""

import contextlib
import itertools
from collections import Counter
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from rankcut.device import optimizations
from rankcut.measure import latency

aten = torch.ops.aten
SYNCHRONIZING_OPERATIONS = {
    aten._local_scalar_dense,
    aten.equal,
    aten.nonzero,
    aten.masked_select,
    aten._unique2,
    aten.bincount,
}
INDEXING_OPERATIONS = {aten.index, aten.index_put, aten.index_put_}


def collect_tensors(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in collect_tensors(item)]
    return []


def is_on_device(tensor):
    return hasattr(tensor.untyped_storage(), "simulated")


@contextlib.contextmanager
def disable_simulation():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class SimulatedDevice:
    """The state of the simulated device, which a test may read and modify."""

    def __init__(self, device_type, name="Simulated", free_bytes=8 << 30, has_bfloat16=True):
        self.device = torch.device("mps" if device_type == "mps" else "cuda:0")
        self.name = name
        self.free_bytes = free_bytes
        self.has_bfloat16 = has_bfloat16
        self.capture_count = self.replay_count = 0
        self.convolutions = Counter()  # the number of convolutions, by input dtype
        # Called before each operation. It may raise, or return a result that replaces the real one.
        self.inject_fault = lambda operation, args: None
        self.active_capture = None  # the graph that is being captured
        self.is_default_device = False  # whether factory functions create tensors on the device
        self.is_copying = False

    def reject_graph_capture(self):
        """Make every operation fail during CUDA graph capture."""
        self.inject_fault = lambda operation, args: self.record_host_sync("any kernel")

    def mark_on_device(self, value):
        for tensor in collect_tensors(value):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            if not tensor.is_meta:
                tensor.untyped_storage().simulated = True
        return value

    def record_host_sync(self, cause):
        if self.active_capture:
            raise RuntimeError(f"operation not permitted when stream is capturing: {cause}")

    def matches_device(self, device):
        return device is not None and torch.device(device).type == self.device.type


class PlacementMode(TorchFunctionMode):
    """Intercepts tensor device attributes, and transfers between the host and the device."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu
        self.device_attributes = {
            "device": gpu.device,
            "is_cpu": False,
            f"is_{gpu.device.type}": True,
        }

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, kwargs or {}, function.__name__
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", None)
            if attribute in self.device_attributes and is_on_device(args[0]):
                return self.device_attributes[attribute]
            return function(*args)
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("to", "type_as", "cpu") and not args[0].is_meta:
            return self._move_tensor(args[0], ["cpu"] if name == "cpu" else args[1:], kwargs)
        if name in ("numpy", "__array__") and is_on_device(args[0]):
            raise TypeError(f"can't convert {gpu.device} device type tensor to numpy")
        if name == "tolist" and is_on_device(args[0]):
            gpu.record_host_sync(name)
        if name == "__deepcopy__" and is_on_device(args[0]):
            return args[0].detach().clone().requires_grad_(args[0].requires_grad)
        if gpu.matches_device(kwargs.get("device")):
            if name in ("tensor", "as_tensor"):
                gpu.record_host_sync("a copy from the host")
            return gpu.mark_on_device(
                self._call_function(
                    function, args, kwargs | {"device": "cpu"}, is_default_device=True
                )
            )
        return self._call_function(
            function, args, kwargs, is_default_device=any(map(is_on_device, collect_tensors(args)))
        )

    def _call_function(self, function, args, kwargs, is_default_device):
        previous = self.gpu.is_default_device
        self.gpu.is_default_device = is_default_device
        try:
            return function(*args, **kwargs)
        finally:
            self.gpu.is_default_device = previous

    def _move_tensor(self, tensor, args, kwargs):
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], torch.Tensor):
            device = self.gpu.device if is_on_device(args[0]) else device
        if device is not None and device.type == "meta":
            return tensor.to(*args, **kwargs)
        conversion = {
            "dtype": dtype or tensor.dtype,
            "memory_format": memory_format or torch.preserve_format,
        }
        if device is None or self.gpu.matches_device(device) == is_on_device(tensor):
            return tensor.to(**conversion)
        self.gpu.record_host_sync("a copy between host and device")
        with patch.object(self.gpu, "is_copying", True):
            copy = tensor.to(**conversion, copy=True)
        return self.gpu.mark_on_device(copy) if self.gpu.matches_device(device) else copy


class KernelMode(TorchDispatchMode):
    """Intercepts every ATen operation, including those of the backward pass."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run_operation(operation, args, kwargs or {})

    def _run_operation(self, operation, args, kwargs):
        gpu = self.gpu
        operands = collect_tensors([args, kwargs])
        host_operands = [tensor for tensor in operands if not is_on_device(tensor)]
        runs_on_device = len(host_operands) < len(operands) if operands else gpu.is_default_device
        if gpu.is_copying or not runs_on_device:
            return operation(*args, **kwargs)
        packet = operation.overloadpacket
        has_mask_index = packet in INDEXING_OPERATIONS and any(
            index.dtype == torch.bool for index in collect_tensors(args[1])
        )
        if packet in SYNCHRONIZING_OPERATIONS or has_mask_index:
            gpu.record_host_sync(operation)
        if host_operands and packet is aten.copy_:
            gpu.record_host_sync("a copy between host and device")
            return operation(*args, **kwargs)
        # Only scalars and indices may be on the host.
        if any(tensor.ndim for tensor in host_operands):
            if packet not in INDEXING_OPERATIONS or not is_on_device(args[0]):
                raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
            gpu.record_host_sync("an index from the host")
        if packet is aten.convolution:
            self._record_convolution(*args[:2])
        if (result := gpu.inject_fault(operation, args)) is not None:
            return gpu.mark_on_device(result)
        if gpu.active_capture:
            return gpu.mark_on_device(gpu.active_capture.record(operation, args, kwargs))
        return gpu.mark_on_device(operation(*args, **kwargs))

    def _record_convolution(self, x, weight):
        self.gpu.convolutions[x.dtype] += 1
        for tensor in (x, weight) if self.gpu.device.type == "mps" else ():
            if (
                tensor.is_contiguous(memory_format=torch.channels_last)
                and not tensor.is_contiguous()
            ):
                raise AssertionError("channels-last gives wrong gradients on MPS")


class FakeCudaGraph:
    def __init__(self, gpu):
        self.gpu = gpu
        self.steps = []
        self.overwritten = []  # (tensor, its value before the capture)

    @contextlib.contextmanager
    def capture(self, **options):
        self.gpu.capture_count += 1
        try:
            with patch.object(self.gpu, "active_capture", self):
                yield
        finally:  # a real capture computes nothing
            with disable_simulation():
                for tensor, original in reversed(self.overwritten):
                    tensor.copy_(original)
            self.overwritten = []

    def pool(self):
        return None

    def record(self, operation, args, kwargs):
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        names = (argument.name for argument in operation._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        mutated_names = [
            argument.name for argument in operation._schema.arguments if argument.is_write
        ]
        for tensor in collect_tensors([arguments.get(name) for name in mutated_names]):
            self.overwritten.append((tensor.data, tensor.clone()))
        captured_args = _capture_value(args)
        captured_kwargs = {name: _capture_value(value) for name, value in kwargs.items()}
        result = operation(*args, **kwargs)
        outputs = [] if mutated_names else [tensor.data for tensor in collect_tensors(result)]
        self.steps.append((operation, captured_args, captured_kwargs, outputs))
        return result

    def replay(self):
        self.gpu.replay_count += 1
        with disable_simulation(), torch.no_grad():
            for operation, args, kwargs, outputs in self.steps:
                results = collect_tensors(operation(*args, **kwargs))
                for output, value in zip(outputs, results, strict=False):
                    output.copy_(value)


def _capture_value(value):
    """Capture device tensors by address and host tensors by value, as a CUDA graph does."""
    if isinstance(value, torch.Tensor):
        return value.data if is_on_device(value) else value.clone()
    return [_capture_value(item) for item in value] if isinstance(value, list | tuple) else value


def _patch_cuda(gpu):
    """Patch `torch.cuda`. The elapsed time between any two events is one millisecond."""
    event = SimpleNamespace(
        record=lambda: None,
        synchronize=lambda: gpu.record_host_sync("an event"),
        elapsed_time=lambda end: 1.0,
    )
    return patch.multiple(
        torch.cuda,
        device=lambda device: contextlib.nullcontext(),
        get_device_name=lambda device: gpu.name,
        is_bf16_supported=lambda including_emulation: gpu.has_bfloat16,
        mem_get_info=lambda device: (gpu.free_bytes, gpu.free_bytes),
        memory_reserved=lambda device: 0,
        memory_allocated=lambda device: 0,
        Stream=MagicMock,
        current_stream=MagicMock,
        stream=lambda stream: contextlib.nullcontext(),
        Event=lambda enable_timing: event,
        CUDAGraph=lambda: FakeCudaGraph(gpu),
        graph=FakeCudaGraph.capture,
    )


def _patch_mps(gpu):
    return patch.multiple(
        torch.mps,
        recommended_max_memory=lambda: gpu.free_bytes,
        current_allocated_memory=lambda: 0,
        empty_cache=MagicMock(),
    )


def _patch_device_discovery(gpu):
    """Make the device visible only to `rankcut.device.selection`.

    If torch itself reported a GPU, it would try to load the driver.
    """
    is_cuda = gpu.device.type == "cuda"

    class TorchProxy:
        backends = SimpleNamespace(mps=SimpleNamespace(is_available=lambda: not is_cuda))
        cuda = MagicMock(
            wraps=torch.cuda, is_available=lambda: is_cuda, device_count=lambda: int(is_cuda)
        )

        def __getattr__(self, name):
            return getattr(torch, name)

    return patch("rankcut.device.selection.torch", TorchProxy())


@contextlib.contextmanager
def simulate_device(device_type, **properties):
    """Yield a `SimulatedDevice` of `device_type`, which is then a search's default device."""
    gpu = SimulatedDevice(device_type, **properties)
    real_autocast = torch.autocast
    real_group_tensors = torch._C._group_tensors_by_device_and_dtype

    def autocast_on_cpu(_, *args, **kwargs):
        return real_autocast("cpu", *args, **kwargs)

    def group_tensors(tensor_lists, *args):
        """Report the simulated device to the optimizers, which query it in C++."""
        with disable_simulation():
            first_tensor = next(itertools.chain(*tensor_lists))
            device = gpu.device if is_on_device(first_tensor) else torch.device("cpu")
        groups = real_group_tensors(tensor_lists, *args)
        return {(device, dtype): group for (_, dtype), group in groups.items()}

    # The ONNX export traces the model, which the simulation would interfere with.
    create_onnx_timer = disable_simulation()(latency._create_onnx_timer)
    with (
        _patch_cuda(gpu) if device_type == "cuda" else _patch_mps(gpu),
        _patch_device_discovery(gpu),
        patch.object(torch, "autocast", autocast_on_cpu),
        patch.object(torch._C, "_group_tensors_by_device_and_dtype", group_tensors),
        patch.object(latency, "_create_onnx_timer", create_onnx_timer),
        patch.dict(optimizations._disabled_optimizations),
        PlacementMode(gpu),
        KernelMode(gpu),
    ):
        yield gpu
