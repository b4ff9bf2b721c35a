"""The `swm` command."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from stable_worldmodel import __version__
from stable_worldmodel._internal import checks

# Name to (where its function is, what it does). A command's module is loaded only when it is asked for.
COMMANDS = {
    "run": ("experiment:run", "collect, train and evaluate"),
    "collect": ("world:collect", "collect episodes into a dataset"),
    "train": ("trainers:train", "train a world model"),
    "evaluate": ("evaluation:evaluate", "benchmark a model out of distribution"),
    "testset": ("evaluation:testset", "freeze a suite's episodes in one file"),
    "compare": ("evaluation:compare", "set several evaluations side by side"),
    "envs": ("cli.listings:envs", "list the envs"),
    "fovs": ("cli.listings:fovs", "list an env's factors of variation"),
    "inspect": ("cli.datasets", "show or verify a dataset"),
    "preview": ("cli.datasets", "draw a dataset's episodes"),
    "select": ("cli.datasets", "copy some of a dataset's episodes"),
    "split": ("cli.datasets", "divide a dataset in two"),
    "merge": ("cli.datasets", "join datasets"),
    "delete": ("cli.datasets", "remove episodes from a dataset"),
    "rerender": ("cli.datasets", "draw a dataset again, at another size or in another look"),
    "shift": ("cli.datasets", "copy a dataset under shifts"),
    "import": ("cli.datasets", "convert a dataset from elsewhere"),
}
_ANNOUNCED = ("collect", "train", "testset")
_RESUMING = ("run", "collect", "train", "evaluate")


def _function(name: str) -> Callable[..., Any]:
    home, _, attribute = COMMANDS[name][0].partition(":")
    module = import_module(f"stable_worldmodel.{home}")
    return getattr(module, attribute) if attribute else module.COMMANDS[name]


def _usage() -> str:
    lines = "".join(f"  {name:10}{about}\n" for name, (_, about) in COMMANDS.items())
    return f"usage: swm COMMAND [arguments]\n\n{lines}\n`swm COMMAND --help` lists a command's arguments."


def main(words: Sequence[str] | None = None) -> int:
    """Bad input gives status 2 and a message on stderr. With SWM_DEBUG set, it gives a traceback."""
    words = list(sys.argv[1:] if words is None else words)
    if not words or words[0] in ("-h", "--help", "--version"):
        print(__version__ if words == ["--version"] else _usage())
        return 0 if words else 2
    from stable_worldmodel.cli.arguments import parse

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no error
    sys.path.append(os.getcwd())  # so that a class path can name a module of the user's own
    warnings.formatwarning = lambda message, *unused, **more: f"swm: warning: {message}\n"
    arguments: dict[str, Any] = {}
    try:
        name = checks.choose("command", words[0], COMMANDS)
        function = _function(name)
        arguments = parse(f"swm {name}", function, words[1:])
        function(**arguments)
        if name in _ANNOUNCED and os.environ.get("LOCAL_RANK", "0") == "0":
            written = " and ".join(str(arguments[key]) for key in ("out", "export") if arguments.get(key))
            print(f"{'Paused' if arguments.get('stop_after') else 'Wrote'} {written}")
    except KeyboardInterrupt:
        advice = " without --overwrite" if arguments.get("overwrite") and name in _RESUMING else ""
        print(f"swm: interrupted. To go on, run the same command again{advice}.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        if os.environ.get("SWM_DEBUG"):
            raise
        print(f"swm: error: {error}", file=sys.stderr)
        return 2
    return 0
