import itertools
import os
from pathlib import Path

import pytest

from stable_worldmodel._internal.outputs import OutputFolder, claimed, output_path, recover, replacing_together


def write(folder, text, names=("a", "b")):
    with OutputFolder(folder, ["a", "b"]) as output, output.replacing(remove_others=True) as draft:
        for name in names:
            (draft / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


def test_only_our_own_unedited_files_are_replaced(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write(tmp_path, "old")
    write(tmp_path, "new", ["a"])
    assert contents(tmp_path) == {"a": "new", "notes": "mine"}
    for name in ("b", "a"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(ValueError, match=f"{name} is in the way"):
            write(tmp_path, "newer")
    assert set(contents(tmp_path).values()) == {"mine"}


def test_a_file_that_appears_during_the_job_is_kept(tmp_path):
    with pytest.raises(ValueError, match="in the way"), OutputFolder(tmp_path, ["a"]) as output:
        (tmp_path / "a").write_text("mine")
        with output.replacing() as draft:
            (draft / "a").write_text("ours")
    assert contents(tmp_path) == {"a": "mine"}


def test_a_second_writer_is_refused_and_a_claim_alone_leaves_nothing(tmp_path):
    with OutputFolder(tmp_path / "new" / "out", ["a"]), pytest.raises(ValueError, match="Another writer"):
        write(tmp_path / "new" / "out", "second")
    assert not list(tmp_path.iterdir())


def test_bad_output_paths_are_refused(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "theirs").write_text("text")
    for name, message in (("loop", "loop"), ("theirs/x", "Not a directory")):
        with pytest.raises(ValueError, match=message):
            output_path(tmp_path / name)
    for names, message in ((["x", "x"], "one file"), (["theirs"], "in the way")):
        with pytest.raises(ValueError, match=message), claimed([tmp_path / n for n in names], lambda path: False):
            pass


def failing_at(step, fail):
    """`Path.replace` and `Path.unlink` of which one call, counted over both, fails."""
    calls = itertools.count()

    def wrap(real):
        return lambda *given, **more: fail() if next(calls) == step else real(*given, **more)

    return {name: wrap(getattr(Path, name)) for name in ("replace", "unlink")}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_step_leaves_all_old_files_or_all_new_ones(tmp_path):
    outcomes = set()
    for step in range(40):
        folder = tmp_path / str(step)
        write(folder, "old")
        child = os.fork()
        if not child:
            for name, method in failing_at(step, lambda: os._exit(1)).items():
                setattr(Path, name, method)
            try:
                write(folder, "new")
            finally:
                os._exit(0)
        finished = os.waitpid(child, 0)[1] == 0
        assert len(set(contents(folder).values())) <= 1
        recover(folder)
        assert contents(folder) in ({"a": "old", "b": "old"}, {"a": "new", "b": "new"})
        outcomes.add((finished, contents(folder)["a"]))
        write(folder, "newer")
        assert contents(folder) == {"a": "newer", "b": "newer"}
    assert outcomes == {(False, "old"), (False, "new"), (True, "new")}


@pytest.mark.parametrize("step", range(8))
def test_a_full_disk_at_any_step_leaves_the_old_files(step, tmp_path, monkeypatch):
    def full():
        raise OSError("No space left on device")

    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        path.write_text("old")
    for name, method in failing_at(step, full).items():
        monkeypatch.setattr(Path, name, method)
    with pytest.raises(OSError, match="No space"), replacing_together(paths) as drafts:
        for draft in drafts:
            draft.write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "b": "old"}
