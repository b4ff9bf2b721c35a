import json
import re
import shlex
import subprocess
import sys

import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.files import read_yaml
from stable_worldmodel.cli import COMMANDS, main
from stable_worldmodel.cli.arguments import parse

CONFIG = "env: swm/TwoRoom-v1\nepisodes: 3\nvariation: [agent.color]\nvariation_values:\n  agent.speed: 2.5\n"


def arguments(line):
    name, *words = shlex.split(line)
    return parse(name, COMMANDS[name].function, words)


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_run_collects_trains_evaluates_and_resumes(tmp_path, capsys):
    (tmp_path / "suite.yaml").write_text(
        "budget: 5\nscenarios: [{name: dark, variation_values: {background.color: navy}}]"
    )
    out = tmp_path / "a run"
    words = ["run", "--out", str(out), "--suite", str(tmp_path / "suite.yaml")]
    words += ["--episodes", "20", "--steps", "8", "--test-episodes", "3", "--image-shape", "32"]
    assert main(words) == 0
    assert {"data.h5", "model", "results.json", "report.html"} <= {path.name for path in out.iterdir()}
    assert "dark" in capsys.readouterr().out
    before = (out / "results.json").read_text(), (out / "model" / "config.json").read_text()
    assert main(words) == 0
    assert ((out / "results.json").read_text(), (out / "model" / "config.json").read_text()) == before
    assert json.loads(before[0])["scenarios"][1]["ood"] is True
    data = (out / "data.h5").read_bytes()
    assert main([*words, "--seed", "1"]) == 2 and (out / "data.h5").read_bytes() == data

    typos = ["--train '{observations: [pixls]}'", "--evaluate '{plan: {history_len: 9}}'", "--device cdua"]
    typos.append("--train '{batch_size: 1000000}' --image-shape 512")  # too large for any machine's memory
    for typo in [*typos, "--collect '{policy: exprt}'", "--train '{overwrite: no}' --collect '{overwrite: No}'"]:
        assert main([*words, "--episodes", "10", "--overwrite", *shlex.split(typo)]) == 2
        assert (out / "data.h5").read_bytes() == data and (out / "model" / "config.json").read_text() == before[1]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert "--config" in capsys.readouterr().out


def test_usage_shows_the_flag_that_must_follow_a_list(capsys):
    with pytest.raises(SystemExit):
        main(["merge", "--help"])
    assert capsys.readouterr().out.startswith("usage: swm merge SOURCES... --out OUT [options]")


def test_listings(capsys):
    assert main(["envs"]) == main(["fovs", "SWM/pusht-v1"]) == 0
    assert re.search(r"swm/TwoRoom-v1.*block\.scale +geometry.*20\.\.60", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("flags", ["a.b '*.c'", "'a.b,*.c'", "'[a.b, \"*.c\"]'", "a.b --variation '*.c'"])
def test_lists_may_be_typed_in_several_ways(flags):
    assert arguments(f"collect x --out 007 --variation {flags}") == {
        "env": "x",
        "out": "007",
        "variation": ["a.b", "*.c"],
    }


def test_of_a_repeated_shape_the_last_counts():
    assert arguments("run --image-shape 32 --image-shape 64") == {"image_shape": 64}
    assert arguments("run --image-shape 32 48") == {"image_shape": (32, 48)}


def test_flags_overrule_the_config(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "data: d.h5\nout: m\nsteps: 1e3\nLearning-Rate: 1e-3\nrestyle: no\nmodel_args: {a: 1}"
    )
    given = arguments(f"train --config {tmp_path / 'c.yaml'} --out=n --model_args '{{b: 2}}' --no-progress --overwrite")
    expected = {"data": "d.h5", "out": "n", "steps": 1000, "learning_rate": 0.001, "restyle": False}
    assert given == expected | {"model_args": {"a": 1, "b": 2}, "progress": False, "overwrite": True}


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.encode("utf-16"),
        CONFIG.replace("2.5", "25e-1").replace("3", "03").encode(),
        CONFIG.upper().encode(),
    ],
)
def test_config_as_people_save_it_gives_the_same_dataset(saved, tmp_path):
    columns = []
    for name, text in (("clean", CONFIG.encode()), ("saved", saved)):
        (tmp_path / "c.yaml").write_bytes(text)
        assert main(["collect", "--config", str(tmp_path / "c.yaml"), "--out", str(tmp_path / f"{name}.h5")]) == 0
        columns.append(swm.data.load_dataset(tmp_path / f"{name}.h5").get_col_data("pixels").tobytes())
    assert columns[0] == columns[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "given twice"),
        ("a: [1", "not valid YAML"),
        ("a: &a [*a]", "more than"),
        ("#" * 2**21, "larger"),
    ],
    ids=range(4),
)
def test_bad_yaml_is_refused_by_name(text, message, tmp_path):
    (tmp_path / "f.yaml").write_text(text)
    with pytest.raises(ValueError, match=f"(?s)f.yaml.*{message}"):
        read_yaml(tmp_path / "f.yaml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("colect", "'collect'"),
        ("collect swm/PushT-v1", "--out"),
        ("collect swm/PushT-v1 --out x.h5 --episods 3", "'--episodes'"),
        ("collect swm/PushT-v1 --out x.h5 --episodes many", "whole number"),
        ("collect swm/PushT-v1 --out x.h5 --variation agent.colour", "'agent.color'"),
        ("train --data missing.h5 --out m", "missing.h5"),
        ("evaluate --model nowhere --out e", "nowhere"),
        ("run --model lewn", "'lewm'"),
        ("run --suite missing.yaml", "missing.yaml"),
        ("run --restyle perhaps", "perhaps"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_error_in_a_real_process_has_no_traceback():
    done = subprocess.run(
        [sys.executable, "-m", "stable_worldmodel", "fovs", "swm/Push"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "swm/PushT-v1" in done.stderr and "Traceback" not in done.stderr
