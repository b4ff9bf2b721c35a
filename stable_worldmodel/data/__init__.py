"""Datasets: load, write, import, edit and inspect them."""

from typing import TYPE_CHECKING

from stable_worldmodel._internal.lazy import exports

if TYPE_CHECKING:
    from stable_worldmodel.data.dataset import HDF5Dataset as HDF5Dataset
    from stable_worldmodel.data.dataset import load_dataset as load_dataset
    from stable_worldmodel.data.editing import delete_episodes as delete_episodes
    from stable_worldmodel.data.editing import merge_datasets as merge_datasets
    from stable_worldmodel.data.editing import select_episodes as select_episodes
    from stable_worldmodel.data.editing import split_dataset as split_dataset
    from stable_worldmodel.data.formats.exporting import export_dataset as export_dataset
    from stable_worldmodel.data.formats.importing import import_dataset as import_dataset
    from stable_worldmodel.data.inspection import inspect_dataset as inspect_dataset
    from stable_worldmodel.data.inspection import preview_dataset as preview_dataset
    from stable_worldmodel.data.redrawing import rerender_dataset as rerender_dataset
    from stable_worldmodel.data.redrawing import shift_dataset as shift_dataset
    from stable_worldmodel.data.statistics import column_statistics as column_statistics
    from stable_worldmodel.data.writer import HDF5Writer as HDF5Writer
    from stable_worldmodel.data.writer import write_dataset as write_dataset

__getattr__, __dir__ = exports(
    __name__,
    {
        "dataset": ["HDF5Dataset", "load_dataset"],
        "editing": ["delete_episodes", "merge_datasets", "select_episodes", "split_dataset"],
        "formats.exporting": ["export_dataset"],
        "formats.importing": ["import_dataset"],
        "inspection": ["inspect_dataset", "preview_dataset"],
        "redrawing": ["rerender_dataset", "shift_dataset"],
        "statistics": ["column_statistics"],
        "writer": ["HDF5Writer", "write_dataset"],
    },
)
