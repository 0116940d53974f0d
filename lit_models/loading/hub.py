"""What the Hugging Face hub gave, or why it gave nothing."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError

from lit_models.errors import ModelError, first_line


def cached_commit(name: str, revision: str | None) -> str | None:
    """The commit that a hub model's config was last fetched from, or None for a model on this machine."""
    path = None if Path(name).exists() else try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(path).parent.name if isinstance(path, str) else None


def refusal(name: str, revision: str | None, error: BaseException | None) -> ModelError | None:
    """The hub's own reason, which transformers wraps in a general error."""
    while error is not None:
        if isinstance(error, GatedRepoError):
            return ModelError(
                f"{name} is gated. Accept its terms on its page of the hub, and run hf auth login or set HF_TOKEN."
            )
        if isinstance(error, RevisionNotFoundError):
            return ModelError(f"{name} has no revision {revision}. Check --model.revision.")
        if isinstance(error, LocalEntryNotFoundError):
            return ModelError(
                f"Cannot load the model {name}: it is no folder, and the hub cannot be reached or does not serve it. "
                "Check the network, and --model.pretrained."
            )
        error = error.__cause__ or error.__context__
    return None


def loading_error(name: str, revision: str | None, error: Exception) -> ModelError:
    """The error for a config that did not load."""
    cause = (
        "it has no readable config.json" if Path(name).is_dir() else "it is no folder, and the hub does not serve it"
    )
    cause = first_line(error) if Path(name).is_file() or isinstance(error, ValueError) else cause
    options = "--model.pretrained" + " and --model.revision" * bool(revision)
    return refusal(name, revision, error) or ModelError(f"Cannot load the model {name}: {cause}. Check {options}.")
