import re
from pathlib import Path

import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.files import read_yaml

ROOT = Path(__file__).parents[2]


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for page in ("datasets.md", "format.md"):
        examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
        assert examples
        exec("\n".join(examples), {})


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("collect*.yaml")), ids=lambda path: path.name)
def test_each_collect_config_works(tmp_path, config):
    path = swm.collect(**read_yaml(config) | {"out": tmp_path / "a.h5", "episodes": 2})
    assert swm.data.inspect_dataset(path, verify=True)["episodes"] == 2
