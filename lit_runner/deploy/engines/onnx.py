"""Encoders with their heads, for ONNX Runtime."""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from lit_models.architectures import Encoder
from lit_models.errors import first_line
from lit_models.handlers.engines import ONNX_FILE
from lit_runner.deploy.inference import Predictor
from lit_runner.errors import UsageError

NEEDS = ("onnx", "onnxruntime", "onnxscript")
_OPSET = 20
_ONE_FILE_BYTES = 1.8e9  # A protobuf ends at 2 GiB.
_INT8: dict[str, Callable[[int, int], bool]] = {
    "int8": lambda inputs, outputs: True,
    "int8, with the feed-forward outputs and the head in float": lambda inputs, outputs: inputs <= outputs,
    "int8, with all but attention in float": lambda inputs, outputs: inputs == outputs,
}
"""Which layers each way quantises, by their shape. Outliers come mostly into a feed-forward block's second layer."""


def version() -> str:
    """Of the runtime that checked the folder."""
    return ".".join(metadata.version("onnxruntime").split(".")[:2])


def settings(original: Predictor) -> dict[str, Any]:
    """What the folder has to say for this engine. Refuses a model that it cannot run as it is."""
    if original.generates:
        raise UsageError("--format onnx is for encoders. For a model that generates, use --format ctranslate2.")
    return {}


class _Logits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> torch.Tensor:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types).logits


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser log their own progress as warnings."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _is_large(model: Any) -> bool:
    return 4 * model.num_parameters() > _ONE_FILE_BYTES


def _trace(original: Predictor, folder: Path) -> None:
    model, (encoded, short) = original.model, original.tokenizer(["a b c d e", "a"])["input_ids"]
    inputs = original.handler.inputs([encoded, encoded, short])
    if "token_type_ids" in original.tokenizer("a") and "token_type_ids" in inspect.signature(model.forward).parameters:
        inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    shapes = {name: {0: "texts", 1: "tokens"} for name in inputs}
    reads_first = original.handler.loader == "AutoModelForSequenceClassification"
    options = {"output_names": ["logits"], "opset_version": _OPSET, "external_data": _is_large(model), "verbose": False}
    try:
        with _quietly(), Encoder.of(model.config).first_token_only(model) if reads_first else nullcontext():
            graph = _Logits(model).eval()
            torch.onnx.export(graph, (), folder / ONNX_FILE, kwargs=inputs, dynamic_shapes=shapes, **options)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"torch cannot export this {model.config.model_type} model to ONNX: {cause}") from None


def _quantize(source: Path, chosen: Callable[[int, int], bool], large: bool, folder: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(source, load_external_data=False).graph
    shapes = {each.name: each.dims for each in graph.initializer if len(each.dims) == 2}
    layers = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in shapes]
    names = [node.name for node in layers if chosen(*shapes[node.input[1]])]
    # With the full range, sums overflow on a CPU without VNNI, and this one may not be the one that serves.
    options = {"per_channel": True, "reduce_range": True, "use_external_data_format": large}
    with _quietly():
        quantize_dynamic(source, folder / ONNX_FILE, ["MatMul"], nodes_to_quantize=names or [""], **options)


def attempts(original: Predictor, source: Path, int8: bool, texts: list[Any]) -> Iterator[tuple[str, Any]]:
    """Ways to write the engine's files into a folder, the fastest first."""
    if not int8:
        yield "float32", partial(_trace, original)
        return
    _trace(original, source)
    for name, chosen in _INT8.items():
        yield name, partial(_quantize, source / ONNX_FILE, chosen, _is_large(original.model))
