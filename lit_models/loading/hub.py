"""Reports what the Hugging Face hub returned, or why it failed."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError

from lit_models.errors import ModelError, first_line


def cached_commit(name: str, revision: str | None) -> str | None:
    """Return the commit that a hub model's config was last fetched from, or None for a model on this machine."""
    if Path(name).exists():
        return None
    cached_config = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(cached_config, str):
        return None
    return Path(cached_config).parent.name  # The cache names each snapshot's folder after its commit.


def refusal(name: str, revision: str | None, error: BaseException | None) -> ModelError | None:
    """Return an error with the hub's own reason, if it gave one. transformers wraps that reason in a general error."""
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
    """Return the error to show for a model whose config did not load."""
    hub_error = refusal(name, revision, error)
    if hub_error is not None:
        return hub_error
    if Path(name).is_file() or isinstance(error, ValueError):
        cause = first_line(error)
    elif Path(name).is_dir():
        cause = "it has no readable config.json"
    else:
        cause = "it is no folder, and the hub does not serve it"
    options = "--model.pretrained and --model.revision" if revision else "--model.pretrained"
    return ModelError(f"Cannot load the model {name}: {cause}. Check {options}.")
