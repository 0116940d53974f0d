"""Answers requests with a model folder that lit-text has exported.

Joined with the task's handler and the text encoder, this is each folder's code/inference.py, where
SageMaker finds its four `_fn` functions. It needs only torch and transformers 4.57 or later, or
in their place an engine and tokenizers. The toolkits count a function's parameters, so none may gain one.
"""

import json
import logging
import sys
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

from datamodules.encoding.template import Filled, Template
from lit_models.handlers.base import Handler, Result
from lit_models.handlers.engines import load_engine

log = logging.getLogger(__name__)

SETTINGS_FILE = "lit_text.json"
FORMAT = 2
"""That of an engine's folder. Others have 1, and so still open in every lit-text."""
_TEXTS_AT_ONCE = 4096
_FORMS = 'Send {"inputs": "text"} or {"inputs": ["text", ...]}.'
# SageMaker's toolkit answers 500 to every error but those of this class.
_Reported: Any = getattr(sys.modules.get("sagemaker_inference.errors"), "BaseInferenceToolkitError", ValueError)


class RequestError(_Reported):
    """The client's mistake, with the HTTP status for it."""

    def __init__(self, message: str, status_code: int = 400) -> None:
        Exception.__init__(self, message)
        self.message, self.status_code, self.phrase = message, status_code, "Bad request"


@dataclass
class Request:
    """Texts, each with its second text or None. `bare` means that they did not come under "inputs".

    A text may be an object of fields, until `Predictor.check` has made an input of them.
    `confidence` asks for that of each generated text.
    """

    texts: list[tuple[Any, str | None]]
    bare: bool = False
    confidence: bool = False


class Predictor:
    """A loaded folder. Threads may share it."""

    def __init__(self, folder: str | Path, device: str | None = None) -> None:
        self.settings = json.loads((Path(folder) / SETTINGS_FILE).read_text(encoding="utf-8"))
        if self.settings["format"] > FORMAT:
            raise ValueError(f"it has format {self.settings['format']}, from a later lit-text")
        kind = Handler.named_by(self.settings)
        self.generates = kind.loader == "AutoModelForSeq2SeqLM"
        self.tokenizer: Any
        self.model: Any
        self._running: Any = nullcontext
        if "engine" in self.settings:
            self.tokenizer, self.model = load_engine(Path(folder), self.settings)
        else:
            self._load_weights(folder, kind.loader, device)
        self.handler = kind(self.model, self.tokenizer, self.settings)
        self._lock = threading.Lock()  # A call changes the tokenizer's settings.

    def _load_weights(self, folder: str | Path, loader: str, device: str | None) -> None:
        import torch
        import transformers

        local = {"local_files_only": True, "trust_remote_code": False}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
        options = {"dtype": torch.float32, "use_safetensors": True, "use_kernels": False}
        model = getattr(transformers, loader).from_pretrained(folder, **options, **local)
        self.model = model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
        self._running = torch.no_grad

    def _filled(self, text: Any, pair: str | None, place: int) -> tuple[str, str | None]:
        template = self.settings.get("input_template")
        if template and not isinstance(text, Filled) and text != "":
            try:
                return Template(template).fill_given(text if pair is None else {"text": text, "text_pair": pair}), None
            except ValueError as error:
                raise RequestError(f"Input {place} {error}.") from None
        if not isinstance(text, str):
            raise RequestError(f"Input {place} is not a string. {_FORMS}")
        return text, pair

    def check(self, request: Request) -> None:
        """Fill the model's template. Refuse single texts for a model of pairs, the reverse, and too much text."""
        request.texts = [self._filled(*sides, place) for place, sides in enumerate(request.texts)]
        size, most = sum(len(text) for text, _ in request.texts), self.handler.most_characters
        if most and size > most:
            raise RequestError(f"The inputs have {size:,} characters. Send at most {most:,} in a request.", 413)
        if request.confidence and not self.generates:
            raise RequestError('This model generates no text, so it takes no "confidence".')
        pairs = self.settings.get("pairs", False)
        if any((pair is not None) != pairs for _, pair in request.texts):
            form = 'pairs. Send {"inputs": [{"text": "...", "text_pair": "..."}]}.' if pairs else f"texts. {_FORMS}"
            raise RequestError(f"This model was trained on {form}")

    def run(self, texts: list[tuple[str, str | None]]) -> list[Result]:
        results: dict[int, Result] = {}
        order = sorted(range(len(texts)), key=lambda index: sum(len(side or "") for side in texts[index]))
        with self._lock, self._running():
            for batch in (order[at : at + _TEXTS_AT_ONCE] for at in range(0, len(order), _TEXTS_AT_ONCE)):
                results.update(zip(batch, self.handler.results([texts[index] for index in batch]), strict=True))
        if cut := sum(each.truncated for each in results.values()):
            log.warning("%d input(s) were truncated to %d tokens.", cut, self.settings["max_input_length"])
        return [results[index] for index in range(len(texts))]

    def records(self, texts: list[tuple[Any, str | None]]) -> list[dict[str, Any]]:
        """Those of the `predict` command."""
        return [
            {"input": str(text)} | ({} if pair is None else {"pair": pair}) | self.handler.record(text, result)
            for (text, pair), result in zip(texts, self.run(texts), strict=True)
        ]

    def respond(self, request: Request, results: list[Result]) -> Any:
        texts = [text for text, _ in request.texts]
        response = self.handler.respond(texts, results, request.bare)
        if not request.confidence:
            return response
        stated = (getattr(result.output, "confidence", None) for result in results)
        return response | {
            "confidence": [each if text.strip() else None for text, each in zip(texts, stated, strict=True)]
        }


def _parsed(body: str | bytes | bytearray, content_type: str | None) -> Any:
    header = Message()
    header["content-type"] = content_type or "application/json"
    if header.get_content_type() != "application/json":
        raise RequestError(f"The content type must be application/json, not {str(content_type)[:100]!r}.", 415)
    charset = header.get_content_charset("")
    try:
        if charset and not isinstance(body, str):
            body = body.decode(charset)
        return json.loads(body.removeprefix("\ufeff") if isinstance(body, str) else body or b"")
    except LookupError:
        raise RequestError(f"The charset {charset[:100]!r} is not known. Use utf-8.", 415) from None
    except UnicodeError:
        raise RequestError(f"The body is not valid {charset or 'utf-8'}.") from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON: {str(error)[:200]}.") from None


def _text(item: Any, place: int) -> tuple[Any, str | None]:
    is_pair = isinstance(item, dict) and item.keys() == {"text", "text_pair"}
    sides = [item["text"], item["text_pair"]] if is_pair else [item]
    if (is_pair or not isinstance(item, dict)) and not all(isinstance(side, str) for side in sides):
        raise RequestError(f"Input {place} is not a string. {_FORMS}")
    try:
        json.dumps(sides, ensure_ascii=False).encode()
    except UnicodeError:
        raise RequestError(f"Input {place} holds half of a surrogate pair, which is no character.") from None
    return sides[0], sides[1] if is_pair else None


def require_json(accept: str | None) -> None:
    """Refuse a client that does not take JSON."""
    accepted = {part.partition(";")[0].strip().lower() for part in (accept or "*/*").split(",")}
    if not accepted & {"application/json", "application/*", "*/*"}:
        raise RequestError(f"The response is application/json, and Accept is {str(accept)[:100]!r}.", 406)


def model_fn(model_dir: str | Path) -> Predictor:
    """Load the folder."""
    return Predictor(model_dir)


def input_fn(body: str | bytes | bytearray, content_type: str | None) -> Request:
    """Read a JSON body: a text or a list of texts, bare or under "inputs"."""
    given = _parsed(body, content_type)
    bare = not isinstance(given, dict)
    confidence = not bare and isinstance(given.get("confidence"), bool) and given.pop("confidence")
    if not bare and given.keys() != {"inputs"}:
        raise RequestError(
            f'The body must have the key "inputs" and no other, not {ascii(list(given))[:100]}. {_FORMS}'
        )
    given = given if bare else given["inputs"]
    if given == []:
        raise RequestError(f"The list of inputs is empty. {_FORMS}")
    return Request(
        [_text(item, place) for place, item in enumerate(given if isinstance(given, list) else [given])],
        bare,
        confidence,
    )


def predict_fn(request: Request, model: Predictor) -> Any:
    """Run the model."""
    model.check(request)
    return model.respond(request, model.run(request.texts))


def output_fn(prediction: Any, accept: str | None) -> str:
    """Write the JSON response. A plain string suits both of SageMaker's toolkits."""
    require_json(accept)
    return json.dumps(prediction, allow_nan=False)
