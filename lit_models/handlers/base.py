"""What turns a model's outputs into an endpoint's response."""

from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass
class Result:
    """What the model made of one text, and whether the text had to be cut."""

    output: Any
    truncated: bool


class Handler:
    """Serves one kind of output. `settings` is the folder's lit_text.json."""

    loader: ClassVar[str]
    """The name of the `transformers` class that loads the folder."""
    tasks: ClassVar[tuple[str, ...]] = ()
    """Those whose folders it serves where they do not name their handler."""
    minds_padding: ClassVar[bool] = True
    """Whether, on a CPU, two batches are quicker than one that is badly padded."""
    example_text: ClassVar[str] = "Your text here."
    example_output: ClassVar[str] = "model(**inputs).logits"
    """For the model card: an expression in `tokenizer`, `model` and `inputs`."""

    def __init__(self, model: Any, tokenizer: Any, settings: dict[str, Any]) -> None:
        self.model, self.tokenizer, self.settings = model, tokenizer, settings

    @classmethod
    def kinds(cls) -> list[type["Handler"]]:
        return [each for child in cls.__subclasses__() for each in (child, *child.kinds())]

    @classmethod
    def named_by(cls, settings: dict[str, Any]) -> type["Handler"]:
        """The handler of a folder."""
        by_task = [each.__name__ for each in cls.kinds() if settings["task"] in each.tasks]
        name = settings.get("handler") or [*by_task, "TextHandler"][0]
        if found := [each for each in cls.kinds() if each.__name__ == name]:
            return found[-1]
        raise ValueError(f"its handler {name} has not been imported; give its Python module as --module")

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        """One output for each row of a padded batch, as plain values."""
        return self.model(**inputs).logits.tolist()

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        """The response, as plain values. `bare` means that the texts did not come under "inputs"."""
        raise NotImplementedError
