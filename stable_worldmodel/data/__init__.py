"""Datasets: load, write, import, edit and inspect them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stable_worldmodel.data.dataset import HDF5Dataset as HDF5Dataset
    from stable_worldmodel.data.dataset import load_dataset as load_dataset
    from stable_worldmodel.data.editing import delete_episodes as delete_episodes
    from stable_worldmodel.data.editing import merge_datasets as merge_datasets
    from stable_worldmodel.data.editing import select_episodes as select_episodes
    from stable_worldmodel.data.editing import split_dataset as split_dataset
    from stable_worldmodel.data.importing import HDF5Writer as HDF5Writer
    from stable_worldmodel.data.importing import import_dataset as import_dataset
    from stable_worldmodel.data.importing import write_dataset as write_dataset
    from stable_worldmodel.data.inspection import inspect_dataset as inspect_dataset
    from stable_worldmodel.data.inspection import preview_dataset as preview_dataset
    from stable_worldmodel.data.redrawing import rerender_dataset as rerender_dataset
    from stable_worldmodel.data.redrawing import shift_dataset as shift_dataset
    from stable_worldmodel.data.statistics import column_statistics as column_statistics

# Loaded on first use, so that collecting costs no torch.
_HOMES = {
    "HDF5Dataset": "dataset",
    "load_dataset": "dataset",
    "delete_episodes": "editing",
    "merge_datasets": "editing",
    "select_episodes": "editing",
    "split_dataset": "editing",
    "HDF5Writer": "importing",
    "import_dataset": "importing",
    "write_dataset": "importing",
    "inspect_dataset": "inspection",
    "preview_dataset": "inspection",
    "rerender_dataset": "redrawing",
    "shift_dataset": "redrawing",
    "column_statistics": "statistics",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(_HOMES)
