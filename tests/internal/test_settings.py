import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest

from stable_worldmodel._internal import settings
from stable_worldmodel._internal.files import parse_yaml
from stable_worldmodel._internal.settings import Count, OptionalName, between, convert


@dataclass(frozen=True)
class Inner:
    name: str
    lenient: bool = False

    def __post_init__(self):
        settings.check_fields(self)


SHAPE = int | tuple[int, int] | Literal["auto"] | None


@pytest.mark.parametrize(
    ("text", "annotation", "expected"),
    [
        *[(word, bool, False) for word in ("no", "No", "OFF", "false", "0")],
        *[(word, bool | None, True) for word in ("yes", "On", "TRUE", "1")],
        *[(word, str, word) for word in ("007", "1.10", "2024_01_05", "1e3", "no", "true", "5")],
        *[(word, str | Path | None, word) for word in ("007", "1.10", "2024_01_05")],
        ("1.10", Path, Path("1.10")),
        ("1e3", Count, 1000),
        ("010", int, 10),
        ("1e-3", float | None, 0.001),
        ("3", float, 3.0),
        ("3", int | float, 3),
        ("007", int | str, 7),
        ("BF16", Literal["auto", "bf16", "32"], "bf16"),
        ("32", Literal["auto", "bf16", "32"], "32"),
        ("64", SHAPE, 64),
        ("[64, 48]", SHAPE, (64, 48)),
        ("Auto", SHAPE, "auto"),
        ("null", SHAPE, None),
        ("a", list[str] | None, ["a"]),
        ("a", str | list[str] | None, "a"),
        ("null", str | list[str] | None, None),
        ("[007, b]", str | Sequence[str], ["007", "b"]),
        ("[1, 2]", tuple[float, ...], (1.0, 2.0)),
        ("{01: no}", Mapping[str, bool], {"01": False}),
        ("[{Name: 1.10, lenient: no}]", list[Inner], [Inner("1.10", False)]),
        ("{name: a}", Inner | None, Inner("a")),
        *[(word, OptionalName, None) for word in ("no", "Off", "false", "null")],
        ("007", OptionalName, "007"),
    ],
)
def test_yaml_becomes_what_the_annotation_says(text, annotation, expected):
    found = convert("x", parse_yaml(text, "a test"), annotation)
    assert found == expected and type(found) is type(expected)


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        ("perhaps", bool, "x must be true or false, not 'perhaps'"),
        (True, int, "whole number"),
        (2.5, int, "whole number"),
        (10**30, Count, "whole number"),
        (float("nan"), float, "finite"),
        (11, Annotated[int, between(1, 10)] | None, "from 1 to 10 or null"),
        (0, Count, "at least 1"),
        ("cdua", Literal["cpu", "cuda"], "Did you mean 'cuda'"),
        ([1, 2, 3], SHAPE, "list of 2"),
        (True, OptionalName, "a name"),
        ([{"name": "a", "leniant": True}], list[Inner], "'lenient'"),
        ({}, Inner | None, "'name' is required"),
        (3, Callable[[], int], "function"),
        ([1], dict[str, Any], "mapping"),
    ],
)
def test_what_does_not_fit_is_refused_in_words(value, annotation, message):
    with pytest.raises(ValueError, match=message):
        convert("x", value, annotation)


def test_numpy_values_and_objects_pass():
    assert convert("x", np.arange(2), list[int]) == [0, 1]
    assert convert("x", np.True_, bool) is True
    assert convert("x", Path("a"), str | Path) == Path("a")
    assert convert("x", Inner, str | type[Inner]) is Inner
    array = np.zeros(2)
    assert convert("x", array, np.ndarray | None) is array


def test_a_name_survives_a_mapping_that_is_typed_later_but_is_pickled_as_a_number():
    outer = convert("train", parse_yaml("{name: 007}", "a test"), dict[str, Any])
    assert settings.call(Inner, outer).name == "007"
    assert type(pickle.loads(pickle.dumps(outer))["name"]) is int


def test_a_typed_function_gets_typed_arguments_and_names_a_stray_one():
    @settings.typed
    def job(steps: Count, overwrite: bool = False, model: list[NotImportedHere] | None = None):  # noqa: F821
        return steps, overwrite, model

    assert job(1e3, overwrite="no", model="x") == (1000, False, "x")
    assert list(inspect.signature(job).parameters) == ["steps", "overwrite", "model"]
    with pytest.raises(ValueError, match="Did you mean 'overwrite'"):
        job(1, overwirte=True)


def test_another_librarys_flags_are_typed_and_the_rest_is_left_alone():
    class Base:
        def __init__(self, slippery=True, size: int = 4, lights="on"):
            pass

    class Env(Base):
        def __init__(self, task: str = "a", **more):
            pass

    given = parse_yaml("{slippery: no, task: 007, size: [1], other: no, lights: off}", "a test")
    expected = {"slippery": False, "task": "007", "size": [1], "other": False, "lights": "off"}
    assert settings.foreign_arguments(Env, given) == expected
