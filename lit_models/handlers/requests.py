"""Reads the body of a request to an endpoint."""

import json
import sys
from dataclasses import dataclass
from email.message import Message
from typing import Any

FORMS = 'Send {"inputs": "text"} or {"inputs": ["text", ...]}.'

# SageMaker's toolkit answers 500 to every error but those of this class.
_ReportedError: Any = getattr(sys.modules.get("sagemaker_inference.errors"), "BaseInferenceToolkitError", ValueError)


class RequestError(_ReportedError):
    """The client's mistake, with the HTTP status for it."""

    def __init__(self, message: str, status_code: int = 400) -> None:
        Exception.__init__(self, message)
        self.message = message
        self.status_code = status_code
        self.phrase = "Bad request"


@dataclass
class Request:
    """What a client has asked for.

    Attributes:
        texts: Each input, with its second text or None. An input may be an object of fields, until `Predictor.check`
            has filled the model's template with them.
        bare: Whether the texts came by themselves, and not under "inputs".
        confidence: Whether the response should have the confidence in each generated text.
        part: The part of a mixture that the texts are for.
        explain: Whether each entry of the response should have the words that decided it.
    """

    texts: list[tuple[Any, str | None]]
    bare: bool = False
    confidence: bool = False
    part: str | None = None
    explain: bool = False


def _parse_json(body: str | bytes | bytearray, content_type: str | None) -> Any:
    header = Message()
    header["content-type"] = content_type or "application/json"
    if header.get_content_type() != "application/json":
        raise RequestError(f"The content type must be application/json, not {str(content_type)[:100]!r}.", 415)
    charset = header.get_content_charset("")
    try:
        if charset and not isinstance(body, str):
            body = body.decode(charset)
        if isinstance(body, str):
            body = body.removeprefix("\ufeff")
        return json.loads(body or b"")
    except LookupError:
        raise RequestError(f"The charset {charset[:100]!r} is not known. Use utf-8.", 415) from None
    except UnicodeError:
        raise RequestError(f"The body is not valid {charset or 'utf-8'}.") from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON: {str(error)[:200]}.") from None


def _read_input(item: Any, index: int) -> tuple[Any, str | None]:
    """Return one input with its second text or None. It is a text, a pair, or an object of fields."""
    is_pair = isinstance(item, dict) and item.keys() == {"text", "text_pair"}
    is_fields = isinstance(item, dict) and not is_pair
    sides = [item["text"], item["text_pair"]] if is_pair else [item]
    if not is_fields and not all(isinstance(side, str) for side in sides):
        raise RequestError(f"Input {index} is not a string. {FORMS}")
    try:
        json.dumps(sides, ensure_ascii=False).encode()
    except UnicodeError:
        raise RequestError(f"Input {index} holds half of a surrogate pair, which is no character.") from None
    if is_pair:
        return item["text"], item["text_pair"]
    return item, None


def read_request(body: str | bytes | bytearray, content_type: str | None) -> Request:
    """Read a JSON body: a text or a list of texts, bare or under "inputs"."""
    content = _parse_json(body, content_type)
    bare = not isinstance(content, dict)
    confidence = False
    part = None
    explain = False
    if not bare:
        if isinstance(content.get("confidence"), bool):
            confidence = content.pop("confidence")
        part = content.pop("part", None)
        if not isinstance(part, str | None):
            raise RequestError('"part" must be the name of a part, as a string.')
        explain = content.pop("explain", False)
        if not isinstance(explain, bool):
            raise RequestError('"explain" must be true or false.')
        if content.keys() != {"inputs"}:
            keys = ascii(list(content))[:100]
            raise RequestError(f'The body must have the key "inputs" and no other, not {keys}. {FORMS}')
        content = content["inputs"]
    items = content if isinstance(content, list) else [content]
    if not items:
        raise RequestError(f"The list of inputs is empty. {FORMS}")
    texts = [_read_input(item, index) for index, item in enumerate(items)]
    return Request(texts, bare=bare, confidence=confidence, part=part, explain=explain)


def require_json(accept: str | None) -> None:
    """Refuse a client that does not take JSON."""
    accepted = {part.partition(";")[0].strip().lower() for part in (accept or "*/*").split(",")}
    if not accepted & {"application/json", "application/*", "*/*"}:
        raise RequestError(f"The response is application/json, and Accept is {str(accept)[:100]!r}.", 406)
