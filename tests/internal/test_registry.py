import sys

import pytest

from stable_worldmodel._internal import registry
from stable_worldmodel._internal.registry import Registry, command_line, import_named


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("class Table(dict): pass\nclass Other: pass")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("theirs", None)
    registry.load_plugins.cache_clear()


def test_names_are_found_in_any_case_and_remember_their_origin():
    tables = Registry("table")
    tables.add("ordered", "collections:OrderedDict")
    tables.add("own", Registry)
    assert tables.find("Ordered").__name__ == "OrderedDict" and tables.name_of(tables["ordered"]) == "ordered"
    assert (tables.origin("ordered"), tables.origin("own")) == ("collections", None)
    with pytest.raises(ValueError, match="Did you mean 'ordered'"):
        tables.find("ordred")


def test_a_lookup_imports_nothing_and_names_the_flag(theirs):
    tables = Registry("table", dict)
    for name, origin in (("theirs.Table", None), ("theirs:Table", None), ("short", "theirs")):
        with pytest.raises(ValueError, match="--import theirs"):
            tables.find(name, origin)
    with command_line(["--config", "theirs.yaml"]):
        import_named("theirs.Table")
    assert "theirs" not in sys.modules

    import_named("theirs.Table")
    assert tables.find("theirs.Table").__name__ == "Table" and tables.origin("theirs.Table") == "theirs"
    with pytest.raises(ValueError, match="Unknown table"):
        tables.find("theirs.Other")


def test_an_installed_packages_entry_point_is_loaded(theirs, tmp_path):
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info" / "METADATA").write_text("Name: theirs\nVersion: 1")
    (tmp_path / "theirs-1.dist-info" / "entry_points.txt").write_text("[stable_worldmodel.plugins]\ntables = theirs")
    registry.load_plugins.cache_clear()
    assert Registry("table", dict).find("theirs.Table").__name__ == "Table"
