"""The built wheel does the main job on its own."""

import os
import shutil
import subprocess
import sys

import pytest

from stable_worldmodel import checks


def test_wheel_runs_from_a_read_only_folder_with_spaces(root, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site packages"
    shutil.copytree(
        root / "stable_worldmodel", source / "stable_worldmodel", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    assert [path.name for path in site.iterdir() if path.name != "bin" and not path.suffix] == ["stable_worldmodel"]
    assert len(list(site.rglob("*.xml"))) == len(list(source.glob("stable_worldmodel/**/*.xml")))
    for path in (site, *site.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)

    (tmp_path / "suite.yaml").write_text("episodes: 2\nbudget: 5")
    code = "import sys, stable_worldmodel.cli as cli; assert 'site packages' in cli.__file__; sys.exit(cli.main())"
    words = ["run", "--episodes", "20", "--steps", "4", "--image-shape", "32", "--suite", "suite.yaml", "--out"]
    env = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", code, *words, "my run"], check=True, cwd=tmp_path, env=env)
    assert "Verdict" in (tmp_path / "my run" / "report.html").read_text("utf-8")


def test_missing_extra_is_named_with_its_install_command():
    with pytest.raises(ImportError, match=r'pip install "\.\[dino\]"'):
        checks.require("a_module_that_is_not_installed", "dino")
