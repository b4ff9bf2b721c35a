"""The manual's examples run, its commands and configs parse, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from stable_worldmodel._internal.files import parse_yaml, read_yaml
from stable_worldmodel.cli import COMMANDS, main
from stable_worldmodel.cli.arguments import parse
from stable_worldmodel.evaluation import Suite, TestSet
from stable_worldmodel.models import Spec, full_arguments, model_class

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/*/README.md"))]
WITH_EXAMPLES = [
    "../README",
    "world",
    "mujoco",
    "shifts",
    "training",
    "planning",
    "evaluation",
    "migrating",
    "flat-scenes",
    "models",
    "pusht-tworoom",
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_python_examples_run(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(ROOT / "docs" / f"{name}.md", "python"))
    assert code
    exec(compile(code, name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_commands_parse_and_links_resolve(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in re.findall(r"^swm (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        line = re.sub(r"--import \S+", "", line)  # the reader writes that module
        name, *words = shlex.split(line, comments=True)
        assert parse(name, COMMANDS[name].function, words) is not None
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_the_tutorial_runs_from_its_scene_to_its_comparison(tmp_path, monkeypatch):
    page = ROOT / "docs" / "tutorial.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, language in (("arm.xml", "xml"), ("looks.yaml", "yaml"), ("mine.py", "python")):
        Path(name).write_text(blocks(page, language)[-1].replace("episodes: 50", "episodes: 2\nbudget: 5"))
    for line in re.findall(r"^swm (.*)", "".join(blocks(page, "sh")[-2:]), re.MULTILINE):
        smaller = re.sub(r"--steps \d+", "--steps 4", line).replace("--episodes 500", "--episodes 12")
        assert main(shlex.split(smaller)) == 0
    assert "mine" in Path("runs/both/report.html").read_text("utf-8")


def test_the_manual_builds_as_a_site(tmp_path):
    pytest.importorskip("mkdocstrings")
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "--quiet", "-d", tmp_path], cwd=ROOT, check=True
    )
    assert "the folder for everything" in (tmp_path / "reference" / "commands.html").read_text("utf-8")


def test_suites_can_be_drawn():
    (documented,) = blocks(ROOT / "docs" / "evaluation.md", "yaml")
    for source in (parse_yaml(documented, "the page"), *ROOT.glob("configs/suites/*.yaml")):
        suite = Suite.load(source).resized(2, None)
        assert len(TestSet.draw(replace(suite, env=suite.env or "swm/Reacher-v1")).suite.scenarios) > 1


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/models/*.yaml")), ids=lambda path: path.stem)
def test_model_configs_build(path):
    if "dinowm" in path.name:
        pytest.importorskip("transformers")
    parse("train", COMMANDS["train"].function, ["--config", str(path), "data", "out"])
    config = read_yaml(path)
    kind = model_class(config["model"])
    image = {} if not kind.reads_images else {"image": "pixels", "image_shape": (224, 224, 3)}
    spec = Spec(**image, vectors={} if image else {"x": 3}, action_size=2, frameskip=5, has_reward=True)
    assert kind(spec, **full_arguments(kind, config.get("model_args"))).stages()


SMALLER = {
    "collect": "--episodes 3",
    "run": "--episodes 30 --steps 8 --test-episodes 2 --suite short.yaml",
    "grid": "--base '{{episodes: 12, steps: 2, image_shape: 32, test_episodes: 2, suite: short.yaml}}' "
    "--grid '{{restyle: [true], seed: [0]}}' --workers 1",
    "train": "--steps 8 --data {data}",
    "evaluate": "--episodes 2 --search-budget 2 --suite short.yaml",
}


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_each_config_runs_as_its_first_line_says(path, small_data, tmp_path, monkeypatch):
    for folder in ("configs", "models"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.yaml").write_text("budget: 5")
    command, *words = path.read_text("utf-8").splitlines()[0].partition(":")[0].split()[2:]
    config = read_yaml(path)
    assert words == ["--config", f"configs/{path.name}"] and Path(config.get("suite", ".")).exists()
    assert main([command, *words, *(word.format(data=small_data) for word in shlex.split(SMALLER[command]))]) == 0
    assert Path(config["out"]).exists()
