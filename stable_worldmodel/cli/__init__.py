"""The `swm` command."""

import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stable_worldmodel import __version__
from stable_worldmodel._internal import checks, registry


@dataclass(frozen=True)
class Command:
    """Attributes:
    home: the `module:name` of its function, which is loaded only when the command is asked for.
    announces: what `swm` says afterwards: the names of the `outputs`, or the size of the `datasets` returned.
    resumes: whether running it again goes on from where it stopped.
    """

    home: str
    about: str
    announces: Literal["outputs", "datasets"] | None = None
    resumes: bool = False

    @property
    def function(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(f"stable_worldmodel.{self.home}")


COMMANDS = {
    "run": Command("experiment:run", "collect, train and evaluate", resumes=True),
    "grid": Command("experiment:grid", "run and compare every combination of some settings", announces="outputs"),
    "collect": Command("experiment:collect", "collect episodes into a dataset", announces="outputs", resumes=True),
    "train": Command("trainers:train", "train a world model", announces="outputs", resumes=True),
    "evaluate": Command("evaluation:evaluate", "benchmark a model out of distribution", resumes=True),
    "testset": Command("evaluation:testset", "freeze a suite's episodes in one file", announces="outputs"),
    "compare": Command("evaluation:compare", "set several evaluations side by side"),
    "envs": Command("cli.listings:envs", "list the envs"),
    "fovs": Command("cli.listings:fovs", "list an env's factors of variation"),
    "inspect": Command("cli.datasets:inspect", "show or verify a dataset"),
    "preview": Command("data:preview_dataset", "draw a dataset's episodes", announces="outputs"),
    "select": Command("data:select_episodes", "copy some of a dataset's episodes", announces="datasets"),
    "split": Command("data:split_dataset", "divide a dataset in two", announces="datasets"),
    "merge": Command("data:merge_datasets", "join datasets", announces="datasets"),
    "delete": Command("data:delete_episodes", "remove episodes from a dataset", announces="datasets"),
    "rerender": Command(
        "data:rerender_dataset", "draw a dataset again, at another size or in another look", announces="datasets"
    ),
    "shift": Command("data:shift_dataset", "copy a dataset under shifts", announces="datasets"),
    "import": Command("data:import_dataset", "convert a dataset from elsewhere", announces="datasets"),
    "export": Command("data:export_dataset", "write a dataset in LeRobot's format", announces="outputs"),
}


def _usage() -> str:
    lines = "".join(f"  {name:10}{command.about}\n" for name, command in COMMANDS.items())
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
    warnings.formatwarning = lambda message, *unused, **more: f"swm: warning: {message}\n"
    advice = "run the same command again"
    try:
        name = checks.choose("command", words[0], COMMANDS)
        command = COMMANDS[name]
        arguments = parse(f"swm {name}", command.function, words[1:])
        if command.resumes and arguments.get("overwrite"):
            advice += " without --overwrite"
        with registry.command_line(words):
            result = command.function(**arguments)
        if command.announces == "outputs":
            _announce({"out": result} | arguments)
        elif command.announces == "datasets":
            from stable_worldmodel.cli.datasets import announce

            announce(result)
    except KeyboardInterrupt:
        print(f"swm: interrupted. To go on, {advice}.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, ImportError, FloatingPointError, MemoryError) as error:
        if os.environ.get("SWM_DEBUG"):
            raise
        print(f"swm: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2
    return 0


def _announce(arguments: dict[str, Any]) -> None:
    is_extra_process = os.environ.get("LOCAL_RANK", "0") != "0"
    if is_extra_process:
        return
    written = " and ".join(str(arguments[key]) for key in ("out", "export") if arguments.get(key))
    print(f"{'Paused' if arguments.get('stop_after') else 'Wrote'} {written}")
