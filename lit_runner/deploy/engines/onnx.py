"""Encoders with their heads, for ONNX Runtime."""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lit_models.architectures import Encoder
from lit_models.errors import first_line
from lit_models.handlers.engines import ONNX_FILE
from lit_runner.deploy.inference import Predictor
from lit_runner.errors import UsageError

NEEDS = ("onnx", "onnxruntime")
_OPSET, _FUSED_DOMAIN = 17, "com.microsoft"
_LAYERS = ["MatMul", "Attention"]
_WEIGHTS_FILE = f"{ONNX_FILE}.data"
_ONE_FILE_BYTES = 1.8e9  # A protobuf ends at 2 GiB.
_INT8: dict[str, Callable[[int, int], bool]] = {
    "int8": lambda inputs, outputs: True,
    "int8, with the feed-forward outputs in float": lambda inputs, outputs: inputs <= outputs,
    "int8, with all but attention in float": lambda inputs, outputs: inputs == outputs,
}
"""Which layers each way quantises, by their shape. Outliers come mostly into a feed-forward block's second layer."""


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


def _probe(original: Predictor, lengths: list[int]) -> dict[str, Any]:
    """A padded batch of arbitrary words, each row with its marks."""
    tokenizer, model = original.tokenizer, original.model
    words = " ".join(["the river rose, and 12 of them left"] * (max(lengths) // 8 + 1))
    rows = [tokenizer(words[at:], truncation=True, max_length=length)["input_ids"] for at, length in enumerate(lengths)]
    inputs = original.handler.inputs(rows)
    if "token_type_ids" in tokenizer("a") and "token_type_ids" in inspect.signature(model.forward).parameters:
        inputs["token_type_ids"] = inputs["input_ids"] % max(1, getattr(model.config, "type_vocab_size", 1))
    return inputs


def _trace(original: Predictor, path: Path) -> None:
    """With the tracing exporter and eager attention: ONNX Runtime fuses the attention of no other graph."""
    model, inputs = original.model, _probe(original, [12, 7, 5])
    model.set_attn_implementation("eager")
    reads_first = original.handler.loader == "AutoModelForSequenceClassification"
    axes = {name: {0: "texts", 1: "tokens"} for name in (*inputs, "logits")} | (
        {"logits": {0: "texts"}} if reads_first else {}
    )
    options: dict[str, Any] = {"input_names": list(inputs), "output_names": ["logits"], "dynamic_axes": axes}
    try:
        with _quietly(), Encoder.of(model.config).first_token_only(model) if reads_first else nullcontext():
            torch.onnx.export(
                _Logits(model).eval(), (*inputs.values(),), str(path), opset_version=_OPSET, dynamo=False, **options
            )
    except Exception as error:  # A model's own code may raise anything while it is traced.
        raise UsageError(
            f"torch cannot export this {model.config.model_type} model to ONNX: {first_line(error)}"
        ) from None


@torch.no_grad()
def _agrees(original: Predictor, path: Path) -> bool:
    """In other shapes than the traced one. A trace keeps the branches that it took, and fusion guesses at patterns."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for lengths in ([4], [original.settings["max_input_length"], 9]):
        inputs = _probe(original, lengths)
        expected = original.model(**inputs).logits
        try:
            session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
            (logits,) = session.run(None, {each.name: inputs[each.name].numpy() for each in session.get_inputs()})
        except Exception:  # The runtime's errors have no class in common.
            return False
        real = inputs["attention_mask"].bool() if expected.dim() == 3 else ...
        if not (torch.from_numpy(logits) - expected)[real].abs().max() <= 1e-3 * max(1, expected[real].abs().max()):
            return False
    return True


def _write_float(original: Predictor, source: Path, folder: Path) -> None:
    """With its attention, norms and embeddings fused, if that leaves its outputs as they are."""
    import onnx
    from onnxruntime.transformers.optimizer import optimize_model

    traced, path, large = source / "traced.onnx", folder / ONNX_FILE, _is_large(original.model)
    _trace(original, traced)
    with _quietly():
        fused = optimize_model(str(traced), opt_level=0).model
    if all(each.domain != _FUSED_DOMAIN for each in fused.opset_import):  # The quantiser refuses a graph without it.
        fused.opset_import.append(onnx.helper.make_opsetid(_FUSED_DOMAIN, 1))
    for graph in (fused, None):
        (folder / _WEIGHTS_FILE).unlink(missing_ok=True)  # Saving would add to it.
        onnx.save(graph or onnx.load(traced), path, save_as_external_data=large, location=_WEIGHTS_FILE)
        if _agrees(original, path):
            return
    raise UsageError(f"In ONNX this {original.model.config.model_type} model gives other outputs. Leave out --format.")


def _quantize(source: Path, chosen: Callable[[int, int], bool], large: bool, folder: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(source, load_external_data=False).graph
    shapes = {each.name: each.dims for each in graph.initializer if len(each.dims) == 2}
    layers = [node for node in graph.node if node.op_type in _LAYERS and node.input[1] in shapes]
    names = [node.name for node in layers if node.op_type == "Attention" or chosen(*shapes[node.input[1]])]
    # With the full range, sums overflow on a CPU without VNNI, and this one may not be the one that serves.
    options: dict[str, Any] = {"per_channel": True, "reduce_range": True, "use_external_data_format": large}
    options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # Fused nodes declare no types.
    with _quietly():
        quantize_dynamic(source, folder / ONNX_FILE, _LAYERS, nodes_to_quantize=names or [""], **options)


def attempts(original: Predictor, source: Path, int8: bool, texts: list[Any]) -> Iterator[tuple[str, Any]]:
    """Ways to write the engine's files into a folder, the fastest first."""
    if not int8:
        yield "float32", partial(_write_float, original, source)
        return
    _write_float(original, source, source)
    for name, chosen in _INT8.items():
        yield name, partial(_quantize, source / ONNX_FILE, chosen, _is_large(original.model))
