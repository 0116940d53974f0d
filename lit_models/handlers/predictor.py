"""A loaded model folder, which answers requests through its handler."""

import json
import logging
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from datamodules.encoding.inputs import TextAndPair
from datamodules.encoding.template import Filled, Template, read_fields
from datamodules.encoding.windows import length_fault
from lit_models.handlers.base import Handler, Outcome, Result, Work, finish
from lit_models.handlers.batching import parts_by_length
from lit_models.handlers.engines import load_engine
from lit_models.handlers.parts import ForPart, marked, settings_of_part
from lit_models.handlers.reasons import CANNOT_EXPLAIN, explain
from lit_models.handlers.records import Record
from lit_models.handlers.requests import FORMS, Request, RequestError
from lit_models.handlers.settings import ENGINE_FORMAT, SETTINGS_FILE, ServingSettings

log = logging.getLogger(__name__)


def _load_transformers(folder: Path, loader: str, device: str | None) -> tuple[Any, Any]:
    """Load a folder's tokenizer and model, without the hub and without running any code from the folder."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    model = getattr(transformers, loader).from_pretrained(
        folder,
        local_files_only=True,
        trust_remote_code=False,
        dtype=torch.float32,
        use_safetensors=True,
        use_kernels=False,
    )
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return tokenizer, model.to(device).eval()


def _as_input(settings: ServingSettings, text: Any, pair: str | None, index: int) -> TextAndPair:
    """Return an input of a request as the model takes it. Fields fill its template, or are its two texts."""
    template = settings.get("input_template")
    try:
        if template and not isinstance(text, Filled) and text != "":
            fields = text if pair is None else {"text": text, "text_pair": pair}
            return Template(template).fill_given(fields), None
        if "pair_fields" in settings and pair is None:
            text, pair = read_fields(text, settings["pair_fields"]).values()
    except ValueError as error:
        raise RequestError(f"Input {index} {error}.") from None
    if not isinstance(text, str):
        raise RequestError(f"Input {index} is not a string. {FORMS}")
    return text, pair


def _with_evidence(response: Any, results: list[Result]) -> Any:
    """Put the evidence into each entry of a response. A user's own handler may respond in another shape."""
    evidence = [result.evidence for result in results]
    if isinstance(response, dict):
        return response | {"evidence": evidence}
    entries = [entry if isinstance(entry, dict) else {"prediction": entry} for entry in response]
    return [entry | {"evidence": words} for entry, words in zip(entries, evidence, strict=True)]


class Predictor:
    """A loaded folder. Threads may share it.

    Attributes:
        generates: Whether the model writes texts.
    """

    def __init__(self, folder: str | Path, device: str | None = None) -> None:
        folder = Path(folder)
        self.settings: ServingSettings = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
        if self.settings["format"] > ENGINE_FORMAT:
            raise ValueError(f"it has format {self.settings['format']}, from a later lit-text")
        handler_class = Handler.named_by(self.settings)
        self.generates = handler_class.loader == "AutoModelForSeq2SeqLM"
        self.tokenizer: Any
        self.model: Any
        if "engine" in self.settings:
            self.tokenizer, self.model = load_engine(folder, self.settings["engine"])
        else:
            self.tokenizer, self.model = _load_transformers(folder, handler_class.loader, device)
        self.handler = handler_class(self.model, self.tokenizer, self.settings)
        if "engine" not in self.settings:
            self.handler.prepare_model()
        self._lock = threading.Lock()  # A call changes the tokenizer's settings.

    def check(self, request: Request) -> None:
        """Fill the model's template, and raise a `RequestError` for a request that this model cannot answer."""
        try:
            settings = settings_of_part(self.settings, request.part)
        except ValueError as error:
            raise RequestError(str(error)) from None
        filled = [_as_input(settings, text, pair, index) for index, (text, pair) in enumerate(request.texts)]
        request.texts = marked(filled, settings)
        self.require_readable(request.texts)
        if request.confidence and not self.generates:
            raise RequestError('This model generates no text, so it takes no "confidence".')
        if request.explain:
            self._require_explains()
        takes_pairs = self.settings.get("pairs", False)
        for _, pair in request.texts:
            if takes_pairs and pair is None:
                raise RequestError(
                    'This model was trained on pairs. Send {"inputs": [{"text": "...", "text_pair": "..."}]}.'
                )
            if not takes_pairs and pair is not None:
                raise RequestError(f"This model was trained on texts. {FORMS}")

    def _require_explains(self) -> None:
        if not self.handler.explains:
            raise RequestError(f'{CANNOT_EXPLAIN}. This model is for {self.settings["task"]}, and takes no "explain".')

    def require_readable(self, texts: list[TextAndPair]) -> None:
        """Raise a `RequestError` if a text is past the limit of what is read in windows."""
        if not self.handler.reads_whole_texts:
            return
        for index, (text, pair) in enumerate(texts):
            fault = length_fault(text, pair)
            if fault:
                raise RequestError(f"Input {index} {fault}.", 413)

    def run(self, texts: list[TextAndPair], explains: bool = False) -> list[Result]:
        """Run the model. With `explains`, each result has its evidence."""
        return finish(self.work_with_evidence(texts) if explains else self.work(texts))

    def work(self, texts: list[TextAndPair]) -> Work[list[Result]]:
        """Run the model with a pause after each batch. In a pause other work may run, and any thread may go on."""
        return self._in_turns(self._work_in_parts(texts))

    def work_with_evidence(self, texts: list[TextAndPair]) -> Work[list[Result]]:
        """Do the same as `work`, and then find the words that decided each result."""
        self._require_explains()
        results = yield from self.work(texts)
        for (text, pair), result in zip(texts, results, strict=True):
            record = self.handler.record_for(text, result)
            result.evidence = yield from self._in_turns(explain(self.handler, self._outputs, text, pair, record))
        return results

    def _outputs(self, texts: list[TextAndPair]) -> Work[list[Any]]:
        results = yield from self.handler.work(texts)
        return [result.output for result in results]

    def _in_turns(self, work: Work[Outcome]) -> Work[Outcome]:
        """Have the model and the tokenizer to oneself from each pause of some work to the next."""
        try:
            while True:
                with self._lock, self._without_gradients():
                    next(work)
                yield
        except StopIteration as end:
            return end.value

    def _work_in_parts(self, texts: list[TextAndPair]) -> Work[list[Result]]:
        results: dict[int, Result] = {}
        for indices in parts_by_length(texts):
            part = yield from self.handler.work([texts[index] for index in indices])
            results.update(zip(indices, part, strict=True))
        truncated = sum(result.truncated for result in results.values())
        if truncated:
            log.warning("%d input(s) were truncated to %d tokens.", truncated, self.settings["max_input_length"])
        unfinished = sum(result.unfinished for result in results.values())
        if unfinished:
            log.warning("%d generated text(s) reached the limit of new tokens.", unfinished)
        return [results[index] for index in range(len(texts))]

    def _without_gradients(self) -> Any:
        if "engine" in self.settings:
            return nullcontext()
        import torch

        return torch.inference_mode()

    def records(self, texts: list[TextAndPair], explains: bool = False) -> list[Record]:
        """Return the records that the `predict` command would write. With `explains`, each has its evidence."""
        self.require_readable(texts)
        records = []
        for (text, pair), result in zip(texts, self.run(texts, explains), strict=True):
            record: Record = {"part": text.part} if isinstance(text, ForPart) else {}
            record["input"] = str(text)
            if pair is not None:
                record["pair"] = pair
            record |= self.handler.record_for(text, result)
            if result.evidence is not None:
                record["evidence"] = result.evidence
            records.append(record)
        return records

    def respond(self, request: Request, results: list[Result]) -> Any:
        """Return the handler's response to a request, with the confidences or the evidence that it has asked for."""
        texts = [text for text, _ in request.texts]
        response = self.handler.respond(texts, results, request.bare)
        if request.explain:
            return _with_evidence(response, results)
        if not request.confidence:
            return response
        records = [self.handler.record_for(text, result) for text, result in zip(texts, results, strict=True)]
        return response | {"confidence": [record.get("confidence") for record in records]}
