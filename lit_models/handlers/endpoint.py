"""The four functions that SageMaker calls. A model folder's `code/inference.py` imports them from here.

They need only torch and transformers 4.57 or later, or in their place an engine and tokenizers. SageMaker's toolkits
count a function's parameters, so none of them may gain one.
"""

import json
from pathlib import Path
from typing import Any

from lit_models.handlers.predictor import Predictor
from lit_models.handlers.requests import Request, read_request, require_json


def model_fn(model_dir: str | Path) -> Predictor:
    """Load the folder."""
    return Predictor(model_dir)


def input_fn(body: str | bytes | bytearray, content_type: str | None) -> Request:
    """Read the body of a request."""
    return read_request(body, content_type)


def predict_fn(request: Request, model: Predictor) -> Any:
    """Run the model, and return the response."""
    model.check(request)
    return model.respond(request, model.run(request.texts, request.explain))


def output_fn(prediction: Any, accept: str | None) -> str:
    """Write the response as JSON. A plain string suits both of SageMaker's toolkits."""
    require_json(accept)
    return json.dumps(prediction, allow_nan=False)
