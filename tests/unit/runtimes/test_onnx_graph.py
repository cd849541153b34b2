import torch
from onnxscript._framework_apis import torch_2_11 as onnxscript_api

from rankcut.runtimes.onnx_graph import export_to_onnx


def test_operator_list_is_built_once_and_the_cache_is_in_use(monkeypatch):
    """Fails if torch switches to another onnxscript API module, which the cache does not patch."""
    build_operator_list = onnxscript_api.get_torchlib_ops
    calls = []

    def record_call():
        calls.append(None)
        return build_operator_list()

    monkeypatch.setattr(onnxscript_api, "get_torchlib_ops", record_call)
    for _ in range(2):
        model = export_to_onnx(torch.nn.Conv2d(3, 2, 1).eval(), torch.rand(1, 3, 4, 4))
        assert [node.op_type for node in model.graph.node] == ["Conv"]
    assert len(calls) == 1
