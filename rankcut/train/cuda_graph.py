"""Replay a training step as a CUDA graph. Kernel launches otherwise dominate in small models."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

EAGER_STEPS = 3  # before the first capture, so that the optimizers' lazy state exists


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # the static tensors that the graph reads


class GraphedStep:
    """Call `step` through one CUDA graph for each combination of its arguments' shapes."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step = step
        self._call_count = 0
        self._stream = torch.cuda.Stream()
        self._warm_shapes: set[torch.Size] = set()
        self._captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def __call__(self, *batch: Tensor) -> None:
        self._call_count += 1
        image_shape = batch[0].shape
        # A new image shape fills caches from the host, which a capture forbids.
        if self._call_count <= EAGER_STEPS or image_shape not in self._warm_shapes:
            self._run_eagerly(batch)
            self._warm_shapes.add(image_shape)
            return
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes not in self._captures:
            self._captures[shapes] = self._capture_step(batch)
        capture = self._captures[shapes]
        for static_input, tensor in zip(capture.inputs, batch, strict=True):
            static_input.copy_(tensor)
        capture.graph.replay()

    def _run_eagerly(self, batch: Sequence[Tensor]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(*batch)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_step(self, batch: Sequence[Tensor]) -> _Capture:
        inputs = [tensor.clone() for tensor in batch]
        graph = torch.cuda.CUDAGraph()
        # No intermediate tensor outlives a step, so all graphs can share one memory pool.
        pool = next((capture.graph.pool() for capture in self._captures.values()), None)
        # The outer context restores the current stream if the capture fails.
        with (
            torch.cuda.stream(self._stream),
            torch.cuda.graph(graph, pool=pool, stream=self._stream),
        ):
            self._step(*inputs)
        return _Capture(graph, inputs)
