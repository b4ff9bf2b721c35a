import h5py
import hdf5plugin  # noqa: F401 (registers the filters)
import numpy as np
import pytest

import stable_worldmodel as swm


@pytest.fixture(scope="session")
def collect():
    """Collects short TwoRoom episodes with all factors varied; keywords override any setting."""

    def run(path, episodes=12, env="swm/TwoRoom-v1", **more):
        settings = {"variation": "all", "image_shape": 32, "max_episode_steps": 24, "workers": 1}
        return swm.collect(env, path, episodes, **settings | more)

    return run


@pytest.fixture(scope="session")
def rooms(collect, tmp_path_factory):
    """A finished dataset of 30 episodes that tests only read."""
    return collect(tmp_path_factory.mktemp("rooms") / "rooms.h5", 30)


@pytest.fixture(scope="session")
def content():
    """A file's datasets as plain h5py reads them, so through none of our code."""

    def read(path):
        with h5py.File(path) as file:
            return {name: dataset[:] for name, dataset in file.items()}

    return read


@pytest.fixture(scope="session")
def assert_same(content):
    def check(one, other, attributes=True):
        np.testing.assert_equal(content(one), content(other))
        with h5py.File(one) as a, h5py.File(other) as b:
            assert {name: a[name].dtype for name in a} == {name: b[name].dtype for name in b}
            assert not attributes or dict(a.attrs) == dict(b.attrs)

    return check


@pytest.fixture(scope="session")
def repack():
    """Copies a file with `pixels` under other filters, as h5repack does."""

    def run(source, path, **layout):
        with h5py.File(source) as old, h5py.File(path, "w") as new:
            new.attrs.update(old.attrs)
            for name in old.keys() - {"pixels"}:
                old.copy(name, new)
            like = {"chunks": old["pixels"].chunks, "maxshape": old["pixels"].maxshape}
            new.create_dataset("pixels", data=old["pixels"][:], **like | layout)
        return path

    return run
