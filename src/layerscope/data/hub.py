"""Data sets by name, from the Hugging Face hub."""

from pathlib import Path

from layerscope.errors import LayerscopeError, first_line

# Each name stands for a repository and one of its configurations.
DATASETS = {
    "squad": ("rajpurkar/squad", "plain_text"),
    "squad_v2": ("rajpurkar/squad_v2", "squad_v2"),
    "duorc": ("ibm-research/duorc", "SelfRC"),
}
# The hub keeps every data set on this branch as CONFIGURATION/SPLIT/NNNN.parquet.
_PARQUET_BRANCH = "refs/convert/parquet"
_SPLITS = {"train": "train", "dev": "validation"}


def download(name: str, split: str) -> list[Path]:
    from huggingface_hub import snapshot_download

    repository, configuration = DATASETS[name]
    pattern = f"{configuration}/{_SPLITS[split]}/*.parquet"
    try:
        folder = snapshot_download(
            repository, repo_type="dataset", revision=_PARQUET_BRANCH, allow_patterns=pattern
        )
    # The client's errors share no base class, and differ between its versions.
    except Exception as error:
        raise LayerscopeError(
            f"Could not download {repository} from the Hugging Face hub ({first_line(error)}). "
            "Check the network, or give a file."
        ) from error
    paths = sorted(Path(folder).glob(pattern))
    if not paths:
        raise LayerscopeError(f"{repository} has no files {pattern}, here or on the hub.")
    return paths
