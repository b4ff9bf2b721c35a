"""An installed package does the main job on its own, wherever it lies."""

import os
import shutil
import subprocess
import sys

import pytest

from stable_worldmodel._internal import checks

PIP = [sys.executable, "-m", "pip", "--quiet"]
MAIN = "import sys, stable_worldmodel.cli as cli; assert 'site packages' in cli.__file__; sys.exit(cli.main())"
# Root may write anywhere, unless it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if shutil.which("setpriv") and os.geteuid() == 0 else []


def install(what, site):
    subprocess.run([*PIP, "install", "--no-deps", "--no-build-isolation", "--target", site, what], check=True)
    for path in (site, *site.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    return site


def swm(site, cache, line):
    env = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(cache), "NUMBA_DEBUG_CACHE": "1"}
    command = [*UNPRIVILEGED, sys.executable, "-c", MAIN, *line.split()]
    return subprocess.run(command, check=True, cwd=site.parent, env=env, capture_output=True, text=True)


@pytest.fixture
def source(root, tmp_path):
    folder, ignore = tmp_path / "my source", shutil.ignore_patterns("__pycache__")
    shutil.copytree(root / "stable_worldmodel", folder / "stable_worldmodel", ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(root / name, folder)
    return folder


def test_wheel_runs_from_a_read_only_folder_with_spaces_and_compiles_once(source, tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True)
    site = install(*tmp_path.glob("*.whl"), tmp_path / "site packages")
    assert [path.name for path in site.iterdir() if path.name != "bin" and not path.suffix] == ["stable_worldmodel"]
    assert len(list(site.rglob("*.xml"))) == len(list(source.glob("stable_worldmodel/**/*.xml")))

    (tmp_path / "suite.yaml").write_text("episodes: 2\nbudget: 5")
    line = "run --episodes 20 --steps 4 --image-shape 32 --suite suite.yaml --out"
    first, second = (swm(site, tmp_path / "cache", f"{line} {out}") for out in ("first", "second"))
    assert "Verdict" in (tmp_path / "second" / "report.html").read_text("utf-8")
    assert "data saved" in first.stdout and "data saved" not in second.stdout
    assert "\x1b" not in second.stdout + second.stderr and "\r" not in second.stderr


def test_install_from_a_git_url_collects_where_no_cache_can_be_written(source, tmp_path):
    git = [
        "git",
        "-C",
        source,
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in (["init"], ["add", "."], ["commit", "--message", "All"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    site = install(f"git+{source.as_uri()}", tmp_path / "site packages")
    assert "Wrote rooms.h5" in swm(site, site / "cache", "collect swm/TwoRoom-v1 rooms.h5 --episodes 2").stdout


def test_missing_extra_is_named_with_its_install_command():
    with pytest.raises(ImportError, match=r'pip install "\.\[dino\]"'):
        checks.require("a_module_that_is_not_installed", "dino")
