"""Converting an encoder with its head for ONNX Runtime."""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from datamodules.encoding.windows import Window
from lit_models.architectures import Encoder, mean_pooled_bert
from lit_models.architectures.encoder import output_logits
from lit_models.errors import first_line
from lit_models.handlers.engines import ONNX_FILE
from lit_models.handlers.predictor import Predictor
from lit_runner.errors import UsageError

NEEDS = ("onnx", "onnxruntime")
_OPSET = 17
_FUSED_DOMAIN = "com.microsoft"
_QUANTIZED_OPS = ["MatMul", "Attention"]
_WEIGHTS_FILE = f"{ONNX_FILE}.data"
_ONE_FILE_BYTES = 1.8e9  # A protobuf ends at 2 GiB.
_INT8_LAYER_FILTERS: dict[str, Callable[[int, int], bool]] = {
    "int8": lambda inputs, outputs: True,
    "int8, with the feed-forward outputs in float": lambda inputs, outputs: inputs <= outputs,
    "int8, with all but attention in float": lambda inputs, outputs: inputs == outputs,
}
"""For each kind of int8 export, whether it quantises a linear layer with so many inputs and outputs.

Outliers come mostly into the second layer of a feed-forward block, which has more inputs than outputs.
"""


def settings(original: Predictor) -> dict[str, Any]:
    """Return the settings that the folder stores for this engine. Raise for a model that it cannot run as it is."""
    if original.generates:
        raise UsageError("--format onnx is for encoders. For a model that generates, use --format ctranslate2.")
    return {}


class _Logits(torch.nn.Module):
    """Gives a model positional inputs and one tensor as its output, as the exporter needs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> torch.Tensor:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids
        return output_logits(self.model(**inputs))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence warnings, which the exporter and the quantiser use to log their progress."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def _needs_weights_file(model: Any) -> bool:
    """Return whether a model's weights, in float32, are too large to be inside the graph's file."""
    return 4 * model.num_parameters() > _ONE_FILE_BYTES


def _example_batch(original: Predictor, lengths: list[int]) -> dict[str, Any]:
    """Return a padded batch of arbitrary words. Each row has one of the lengths, with its special tokens."""
    tokenizer = original.tokenizer
    model = original.model
    text = " ".join(["the river rose, and 12 of them left"] * (max(lengths) // 8 + 1))
    windows = []
    for row_number, length in enumerate(lengths):
        encoding = tokenizer(text[row_number:], truncation=True, max_length=length)
        windows.append(Window(encoding["input_ids"], first_tokens=[]))
    inputs = original.handler.pad(windows)
    if "token_type_ids" in tokenizer("a") and "token_type_ids" in inspect.signature(model.forward).parameters:
        type_count = max(1, getattr(model.config, "type_vocab_size", 1))
        inputs["token_type_ids"] = inputs["input_ids"] % type_count
    return inputs


def _trace(original: Predictor, path: Path) -> None:
    """Export the model with the tracing exporter and eager attention. ONNX Runtime fuses no other graph's attention."""
    model = original.model
    inputs = _example_batch(original, lengths=[12, 7, 5])
    model.set_attn_implementation("eager")
    has_one_output_per_text = original.handler.loader == "AutoModelForSequenceClassification"
    dynamic_axes = {name: {0: "texts", 1: "tokens"} for name in inputs}
    dynamic_axes["logits"] = {0: "texts"} if has_one_output_per_text else {0: "texts", 1: "tokens"}
    try:
        with _quietly(), ExitStack() as patches:
            if has_one_output_per_text:
                patches.enter_context(Encoder.of(model.config).first_token_only(model))
            torch.onnx.export(
                _Logits(model).eval(),
                tuple(inputs.values()),
                str(path),
                input_names=list(inputs),
                output_names=["logits"],
                dynamic_axes=dynamic_axes,
                opset_version=_OPSET,
                dynamo=False,
            )
    except Exception as error:  # A model's own code may raise anything while it is traced.
        raise UsageError(
            f"torch cannot export this {model.config.model_type} model to ONNX: {first_line(error)}"
        ) from None


def _run_graph(path: Path, inputs: dict[str, Any]) -> torch.Tensor | None:
    """Return a graph's logits, or None if the runtime cannot load it or run it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Only fatal errors are logged.
    try:
        session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        arrays = {argument.name: inputs[argument.name].numpy() for argument in session.get_inputs()}
        (logits,) = session.run(None, arrays)
    except Exception:  # The runtime's errors have no class in common.
        return None
    return torch.from_numpy(logits)


@torch.no_grad()
def _agrees(original: Predictor, path: Path) -> bool:
    """Return whether a graph gives the model's outputs, in other shapes than the traced one.

    It may not, because a trace keeps only the branches that it took, and fusion guesses at patterns.
    """
    for lengths in ([4], [original.settings["max_input_length"], 9]):
        inputs = _example_batch(original, lengths)
        expected = output_logits(original.model(**inputs))
        actual = _run_graph(path, inputs)
        if actual is None:
            return False
        errors = actual - expected
        if expected.dim() == 3:  # There are logits for each token, and those of the padding mean nothing.
            is_token = inputs["attention_mask"].bool()
            errors = errors[is_token]
            expected = expected[is_token]
        tolerance = 1e-3 * max(1, float(expected.abs().max()))
        if errors.isnan().any() or errors.abs().max() > tolerance:
            return False
    return True


def _save_graph(graph: Any, folder: Path, has_weights_file: bool) -> None:
    import onnx

    (folder / _WEIGHTS_FILE).unlink(missing_ok=True)  # Saving would add to it.
    onnx.save(graph, folder / ONNX_FILE, save_as_external_data=has_weights_file, location=_WEIGHTS_FILE)


def _write_float(original: Predictor, source: Path, folder: Path) -> None:
    """Write the graph in float32. Its attention, norms and embeddings are fused, unless that changes its outputs."""
    import onnx
    from onnxruntime.transformers.optimizer import optimize_model

    traced_path = source / "traced.onnx"
    has_weights_file = _needs_weights_file(original.model)
    _trace(original, traced_path)
    with _quietly():
        fused = optimize_model(str(traced_path), opt_level=0).model
    if all(opset.domain != _FUSED_DOMAIN for opset in fused.opset_import):  # The quantiser refuses a graph without it.
        fused.opset_import.append(onnx.helper.make_opsetid(_FUSED_DOMAIN, 1))
    _save_graph(fused, folder, has_weights_file)
    if _agrees(original, folder / ONNX_FILE):
        return
    _save_graph(onnx.load(traced_path), folder, has_weights_file)
    if _agrees(original, folder / ONNX_FILE):
        return
    raise UsageError(f"In ONNX this {original.model.config.model_type} model gives other outputs. Leave out --format.")


def _nodes_to_quantize(graph: Any, layer_filter: Callable[[int, int], bool]) -> list[str]:
    """Return the names of the fused attention nodes, and of the linear layers that the filter accepts."""
    matrix_shapes = {tensor.name: tensor.dims for tensor in graph.initializer if len(tensor.dims) == 2}
    names = []
    for node in graph.node:
        if node.op_type not in _QUANTIZED_OPS or node.input[1] not in matrix_shapes:
            continue
        input_size, output_size = matrix_shapes[node.input[1]]
        if node.op_type == "Attention" or layer_filter(input_size, output_size):
            names.append(node.name)
    return names


def _quantize(float_path: Path, layer_filter: Callable[[int, int], bool], has_weights_file: bool, folder: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(float_path, load_external_data=False).graph
    node_names = _nodes_to_quantize(graph, layer_filter)
    with _quietly():
        quantize_dynamic(
            float_path,
            folder / ONNX_FILE,
            op_types_to_quantize=_QUANTIZED_OPS,
            nodes_to_quantize=node_names or [""],  # An empty list would mean all of them.
            per_channel=True,
            # With the full range, sums overflow on a CPU without VNNI, and this one may not be the one that serves.
            reduce_range=True,
            use_external_data_format=has_weights_file,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # Fused nodes declare no types.
        )


def attempts(
    original: Predictor, source: Path, int8: bool, texts: list[Any]
) -> Iterator[tuple[str, Callable[[Path], None]]]:
    """Yield the ways to write the engine's files into a folder, each with its name, the fastest first."""
    if mean_pooled_bert.has_pooling_layer(original.model.config):  # That layer is slow, and would not survive int8.
        mean_pooled_bert.remove_pooling_layer(original.model, str(source))
        mean_pooled_bert.pool_by_mean(original.model)
    if not int8:
        yield "float32", partial(_write_float, original, source)
        return
    _write_float(original, source, folder=source)
    has_weights_file = _needs_weights_file(original.model)
    for name, layer_filter in _INT8_LAYER_FILTERS.items():
        yield name, partial(_quantize, source / ONNX_FILE, layer_filter, has_weights_file)
