"""What datasets, models and test sets record of the World that they belong to."""

import atexit
import base64
import os
import pkgutil
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stable_worldmodel._internal import records
from stable_worldmodel._internal.settings import convert
from stable_worldmodel.envs import registry
from stable_worldmodel.envs.registry import BACKGROUNDS

if TYPE_CHECKING:
    from stable_worldmodel.envs.batch import BatchEnv


_FIELDS_OF_0_2 = ("env_name", "image_shape", "max_episode_steps", "shifts", "terminate_on_success")
_RENDERER_OF_0_2 = "mujoco-warp"


@dataclass(frozen=True)
class StoredScene:
    """The content of a scene file with its assets.

    Attributes:
        digest: what identifies it, wherever it lies.
        packed: an archive of it in base64, or None if it is too large to carry.
    """

    digest: str
    packed: str | None = field(default=None, repr=False)

    @classmethod
    def read(cls, path: str | Path) -> StoredScene:
        scene = _scene_class(path).read(path)
        return cls(scene.digest, base64.b64encode(scene.pack()).decode() if scene.portable else None)

    def locate(self, path: str) -> str:
        """A file with this content: a temporary copy, or `path` for a scene that is not carried."""
        scene_class = _scene_class(path)
        if self.packed is not None:
            scene = scene_class.unpack(base64.b64decode(self.packed))
            if scene.digest != self.digest:
                raise ValueError(f"The stored copy of {Path(path).name} is damaged.")
            return str(scene.write(_temporary_folder()))
        if not Path(path).is_file() or scene_class.read(path).digest != self.digest:
            raise ValueError(f"The scene {path} was too large to store, and has been moved or edited since.")
        return path


@dataclass(frozen=True)
class WorldSettings:
    """All that makes a World's episodes what they are, apart from the policy and the reset options.

    Attributes:
        shifts: each as a mapping with the keys of a ShiftSpec, or within one program as the ShiftSpec itself.
        channels_last: whether images that a Gymnasium env observes were brought into that layout.
        renderer: what drew the frames. None is the env's default.
        origin: the module that registers the env, unless this package or Gymnasium does. It is never imported.
        scene: where `env_name` is the path of a scene file.
        folders: the digest that the env's folder of backgrounds had when it was recorded, by its path.
    """

    env_name: str
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    image_shape: tuple[int, int] | None = None
    max_episode_steps: int = 100
    shifts: tuple[Any, ...] = ()
    terminate_on_success: bool = True
    channels_last: bool = True
    renderer: str | None = None
    origin: str | None = None
    scene: StoredScene | None = None
    folders: Mapping[str, str] = field(default_factory=dict)

    def make_env(self) -> BatchEnv:
        """The env, with the recorded scene and renderer. If its module is not imported, the error says so."""
        from stable_worldmodel.envs.making import make_batch  # reading a record loads no simulator

        name = self.scene.locate(self.env_name) if self.scene else registry.resolve(self.env_name, self.origin)
        self._require_same_backgrounds()
        env = make_batch(name, **self.env_kwargs)
        if self.renderer and "renderer" not in self.env_kwargs:
            env.use_renderer(self.renderer)
        env.prepare(self.max_episode_steps, self.channels_last, draws=self.image_shape is not None)
        return env

    @property
    def _backgrounds(self) -> str | None:
        """The path of the folder. A Gymnasium env's argument of that name may mean anything."""
        folder = self.env_kwargs.get(BACKGROUNDS)
        return str(folder) if folder is not None and registry.registration_of(self.env_name) else None

    def _require_same_backgrounds(self) -> None:
        folder = self._backgrounds
        if folder is None or folder not in self.folders:
            return
        if not Path(folder).expanduser().is_dir() or _backgrounds_digest(folder) != self.folders[folder]:
            raise ValueError(
                f"The backgrounds in {folder} have been moved or changed since they were recorded. "
                "Put those pictures back, or a link to them."
            )

    def folder_digests(self) -> dict[str, str]:
        """`folders`, for the present arguments."""
        folder = self._backgrounds
        return {} if folder is None else {folder: self.folders.get(folder) or _backgrounds_digest(folder)}

    def _arguments_by_content(self) -> dict[str, Any]:
        arguments = records.plain(self.env_kwargs)
        if self._backgrounds is not None:
            arguments[BACKGROUNDS] = f"pictures with the content {self.folder_digests()[self._backgrounds]}"
        return arguments

    def import_origin(self) -> None:
        """For a worker of this program that was sent a live World's settings. Never call it on a file's."""
        if self.origin not in (None, "__main__"):
            import_module(self.origin)

    def identity(self) -> dict[str, Any]:
        """What two files must share to hold the same kind of episode, as plain data. The renderer is left out."""
        identity = {name: getattr(self, name) for name in _FIELDS_OF_0_2}
        if self.scene:
            identity["env_name"] = f"a scene with the content {self.scene.digest}"
        return records.plain({**identity, "env_kwargs": self._arguments_by_content()})

    def same_env(self, other: WorldSettings) -> bool:
        """Whether both make one env. A scene goes by its content where both know it."""
        if self.scene and other.scene:
            same_name = self.scene.digest == other.scene.digest
        else:
            same_name = self.env_name == other.env_name
        return same_name and self._arguments_by_content() == other._arguments_by_content()

    def to_json(self) -> dict[str, Any]:
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        stored["scene"] = self.scene and records.to_json(self.scene)
        stored["folders"] = self.folder_digests()
        if not stored["folders"]:
            del stored["folders"]
        return records.plain(stored)

    @classmethod
    def from_json(cls, data: Mapping[str, Any] | WorldSettings) -> WorldSettings:
        """Reads what `to_json` gives, and what release 0.2.0 stored."""
        if isinstance(data, WorldSettings):
            return data
        if not isinstance(data, Mapping) or not isinstance(data.get("env_name"), str):
            raise ValueError(f"The record of the World names no env: {data!r:.200}")
        stored = data if "env_kwargs" in data else _upgraded(data)
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        return cls(**{name: convert(name, value, cls.__annotations__[name]) for name, value in known.items()})

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Lets a record that holds this one be read by `records.from_json`."""
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(cls.from_json)


def _upgraded(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Release 0.2.0 stored the env's arguments among the World's, and had other defaults."""
    origin, env_name = registry.split_module(flat["env_name"])
    registration = registry.registration_of(env_name)
    former_defaults = registration.former_defaults if registration else {}
    env_kwargs = {name: value for name, value in flat.items() if name not in _FIELDS_OF_0_2}
    return {
        **{name: flat[name] for name in _FIELDS_OF_0_2 if name in flat},
        "env_name": env_name,
        "env_kwargs": {**former_defaults, **env_kwargs},
        "channels_last": False,
        "renderer": _RENDERER_OF_0_2,
        "origin": origin,
    }


def _backgrounds_digest(folder: str) -> str:
    from stable_worldmodel.rendering.backgrounds import Backgrounds  # reading a record loads no renderer

    return Backgrounds(folder).digest


def _scene_class(path: str | Path) -> Any:
    if not registry.is_scene_file(path):
        raise ValueError(f"{path} is not the name of a scene file.")
    return pkgutil.resolve_name(registry.scene_format(path).scene_class)


@cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="swm-scenes-")
    owner = os.getpid()

    def remove() -> None:
        if os.getpid() == owner:  # a forked worker leaves it to its parent
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return Path(folder)
