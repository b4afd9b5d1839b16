"""A backbone's published weights, which a weight file may name by their digest and leave out."""

from fastsod.support.errors import InputError, first_line
from fastsod.support.weight_paths import file_digest

FILE_NAME = "model.safetensors"


def download(backbone: str, digest: str | None = None) -> str:
    """The file in Hugging Face's cache. If it is not there, it is fetched with a progress bar."""
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    settings = timm.get_pretrained_cfg(backbone) if timm.is_model(backbone) else None
    if settings is None or not (repository := settings.hf_hub_id):
        raise InputError(f"timm publishes no weights for the backbone {backbone!r}")
    cached = try_to_load_from_cache(repository, FILE_NAME)
    if isinstance(cached, str) and digest in (None, file_digest(cached)):
        return cached
    try:
        path = hf_hub_download(repository, FILE_NAME)
    except Exception as error:  # The hub's errors share no base class.
        raise InputError(
            f"these weights need {repository} from huggingface.co, which could not be fetched "
            f"({first_line(error)}). Without a network, copy ~/.cache/huggingface from a machine "
            "that has opened them, or set HF_HOME to such a copy."
        ) from error
    if digest not in (None, file_digest(path)):
        raise InputError(
            f"{path} is not the {repository} that these weights were trained on, whose digest is "
            f"{digest}; if it is damaged, delete it and try again"
        )
    return path
