"""An MJCF or URDF file as content: one XML text and its assets, wherever they lay."""

import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

MAX_SCENE_BYTES = 64 * 2**20
"""The most that a dataset or a model carries of a scene, unpacked."""

_MAX_FILES = 10_000
_SUFFIXES = (".xml", ".mjcf", ".urdf")
_FOLDER_SETTINGS = ("meshdir", "texturedir", "assetdir", "strippath")
_SKIPPED = re.compile(r"<!--.*?(-->|\Z)|<\?.*?(\?>|\Z)|<!DOCTYPE[^>\[<]*>", re.DOTALL)
_PLAIN_NAME = r"[^/\\:\x00-\x1f]{0,200}[^/\\:\x00-\x1f. ]"
_STORED_NAME = re.compile(rf"(?P<digest>[0-9a-f]{{32}})(\.xml|/{_PLAIN_NAME})")


@dataclass(frozen=True)
class Scene:
    """A model with its includes written out, and every other file that it needs.

    Attributes:
        name: the name of the main file.
        xml: its text, without comments or layout. It names each file by that file's digest.
        files: the assets and attached models, under the names that `xml` gives them.
    """

    name: str
    xml: bytes
    files: Mapping[str, bytes]

    @classmethod
    def read(cls, path: str | Path) -> Scene:
        path = Path(path).expanduser()
        if not path.is_file():
            raise ValueError(f"There is no MJCF file {path}.")
        files: dict[str, bytes] = {}
        try:
            xml = _flatten(path.resolve(), files, parents=())
        except (OSError, RecursionError) as error:
            raise ValueError(f"Cannot read the scene {path}: {error}") from error
        return cls(path.name, xml, files)

    @property
    def digest(self) -> str:
        """Changes with the model and its assets, but not with their place, comments or line ends."""
        return _digest(self.xml)

    @property
    def portable(self) -> bool:
        """Whether it is small enough to pack."""
        size = len(self.xml) + sum(map(len, self.files.values()))
        return size <= MAX_SCENE_BYTES and len(self.files) < _MAX_FILES

    def pack(self) -> bytes:
        """A zip archive whose first entry is the main file. Equal scenes give equal bytes."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in [(_plain(self.name), self.xml), *sorted(self.files.items())]:
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> Scene:
        """The archive may come from anyone: it is refused unless it refers to nothing but itself."""
        try:
            (name, xml), *others = _entries(packed)
            scene = cls(name, xml, dict(others))
            scene._check_contained()
        except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"The stored scene is damaged: {error}") from error
        return scene

    def _check_contained(self) -> None:
        if self.name != _plain(self.name) or not self.name.casefold().endswith(_SUFFIXES):
            raise ValueError(f"{self.name!r} is not the name of a model's file.")
        for name, content in self.files.items():
            match = _STORED_NAME.fullmatch(name)
            if not match or match["digest"] != _digest(content):
                raise ValueError(f"{name!r} is not named after its content.")
        models = {name: content for name, content in self.files.items() if "/" not in name}
        for xml in [self.xml, *models.values()]:
            root = _parse(xml, self.name)
            # Text that we would not write might mean something else to MuJoCo's parser than to ours.
            if _canonical(root) != xml or any(_is(element, "include") for element in root.iter()):
                raise ValueError("its XML is not as it was stored.")
            if any(name in element.attrib for element in root.iter() for name in _FOLDER_SETTINGS):
                raise ValueError("it names a folder.")
            for element, attribute in _references(root):
                if element.attrib[attribute] not in (models if _is(element, "model") else self.files):
                    raise ValueError(f"it refers to {element.attrib[attribute]!r}, which it does not hold.")

    def write(self, folder: str | Path) -> Path:
        """Put the scene in a folder of its own within `folder`. Returns the path of the main file."""
        home = Path(folder) / self.digest
        main = home / _plain(self.name)
        home.mkdir(parents=True, exist_ok=True)
        drafts = Path(tempfile.mkdtemp(dir=home))
        try:
            for name, content in [*self.files.items(), (main.name, self.xml)]:
                target = home / name
                if not target.is_file() or target.read_bytes() != content:
                    target.parent.mkdir(exist_ok=True)
                    (drafts / "draft").write_bytes(content)
                    (drafts / "draft").replace(target)
        finally:
            shutil.rmtree(drafts)
        return main


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]


def _plain(name: str) -> str:
    """`name` without the characters that could make it a path."""
    return re.sub(r"[/\\:\x00-\x1f]", "_", name)


def _is(element: Element, tag: str) -> bool:
    return element.tag.casefold() == tag


def _entries(packed: bytes) -> list[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        entries = archive.infolist()
        if not 0 < len(entries) <= _MAX_FILES or sum(entry.file_size for entry in entries) > MAX_SCENE_BYTES:
            raise ValueError(f"a scene holds 1 to {_MAX_FILES:,} files, of {MAX_SCENE_BYTES:,} bytes at most.")
        if any(entry.compress_type != zipfile.ZIP_DEFLATED for entry in entries):
            raise ValueError("it is not compressed as it was stored.")
        return [(entry.filename, archive.open(entry).read(entry.file_size + 1)) for entry in entries]


def _parse(content: bytes, source: object) -> Element:
    """As lenient as MuJoCo's parser, which allows `--` in a comment and attributes with no space between."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    text = _SKIPPED.sub(lambda match: "\n" * match[0].count("\n"), text)  # so that an error names the right line
    if "<!DOCTYPE" in text:
        raise ValueError(f"{source} defines XML entities, which MuJoCo does not read.")
    text = re.sub(r"""(=\s*(?:"[^"]*"|'[^']*'))(?=\w)""", r"\1 ", text)
    text = re.sub(r"&(?!#?\w+;)", "&amp;", text)
    # MuJoCo knows no namespaces, and a URDF file often uses prefixes that it never declares.
    text = re.sub(r"""\sxmlns\s*=\s*("[^"]*"|'[^']*')""", "", text)
    text = re.sub(r"<(/?\w+):", r"<\1_", text)
    try:
        elements = ElementTree.fromstring(f"<file>{text}</file>")
    except ElementTree.ParseError as error:
        raise ValueError(f"{source} is not an XML file: {error}.") from error
    if not len(elements):
        raise ValueError(f"{source} is not an XML file: it holds no element.")
    return elements[0]


def _canonical(root: Element) -> bytes:
    root.tail = None
    return ElementTree.canonicalize(ElementTree.tostring(root, "unicode"), strip_text=True).encode()


def _references(root: Element) -> Iterator[tuple[Element, str]]:
    """Each (element, attribute) that names a file which MuJoCo would open."""
    for element in root.iter():
        for attribute, value in element.attrib.items():
            ignored = attribute == "filename" and not _is(element, "mesh")
            if attribute.startswith("file") and value and not ignored:
                yield element, attribute


def _find(name: str, folders: list[Path], source: Path) -> Path:
    name = name.replace("\\", "/").removeprefix("file://")
    if name.startswith("package://"):  # a ROS package, which is one of the folders above the file
        in_package = name.removeprefix("package://")
        without_package = in_package.partition("/")[2]
        places = [folder / tail for folder in source.parents for tail in (in_package, without_package)]
        places += [folder / PurePosixPath(name).name for folder in folders]
    else:
        places = [folder / name for folder in folders]
    for place in places:
        if place.is_file():
            return place
    raise ValueError(f"{source} needs the file {name}, which is not at {places[0]}.")


def _inline(parent: Element, chain: tuple[Path, ...], origins: dict[Element, Path]) -> None:
    """Replace each include by its content. `chain` leads from the main file to the one that holds `parent`."""
    children = []
    for child in parent:
        if not _is(child, "include"):
            origins[child] = chain[-1].parent
            _inline(child, chain, origins)
            children.append(child)
            continue
        path = _find(child.get("file", ""), [chain[0].parent, chain[-1].parent], chain[-1]).resolve()
        if path in chain:
            raise ValueError(f"{path} includes itself.")
        included = _parse(path.read_bytes(), path)
        _inline(included, (*chain, path), origins)
        children += included
    parent[:] = children


def _take_folder_settings(root: Element) -> dict[str, str]:
    """Remove what the compiler elements say about where assets lie, and return it."""
    settings: dict[str, str] = {}
    for compiler in root.iter("compiler"):
        own = {name: compiler.attrib.pop(name) for name in _FOLDER_SETTINGS if name in compiler.attrib}
        if "assetdir" in own:
            settings["meshdir"] = settings["texturedir"] = own["assetdir"]
        settings |= own
    return settings


def _drop_unused_visuals(root: Element) -> None:
    """MuJoCo discards a URDF file's visuals unless told otherwise, so their meshes need not exist."""
    if _is(root, "robot") and not any(each.get("discardvisual") == "false" for each in root.iter("compiler")):
        for link in root.iter("link"):
            link[:] = [child for child in link if child.tag != "visual" or child.find(".//mesh") is None]


def _flatten(path: Path, files: dict[str, bytes], parents: tuple[Path, ...]) -> bytes:
    """The text of one model. What it refers to is added to `files`."""
    if path in parents:
        raise ValueError(f"{path} attaches itself.")
    root = _parse(path.read_bytes(), path)
    origins = {root: path.parent}
    _inline(root, (path,), origins)
    _drop_unused_visuals(root)
    settings = _take_folder_settings(root)
    for text in root.iter("text"):
        text.attrib.setdefault("data", text.text or "")
        text.text = None

    for element, attribute in list(_references(root)):
        name = element.attrib[attribute]
        if _is(element, "model"):
            attached = _find(name, [path.parent, origins[element]], path).resolve()
            content = _flatten(attached, files, (*parents, path))
            stored = f"{_digest(content)}.xml"
        else:
            if settings.get("strippath") == "true":
                name = re.split(r"[/\\]", name)[-1]
            within = settings.get("texturedir" if _is(element, "texture") else "meshdir", "")
            asset = _find(name, [path.parent / within, origins[element] / within, origins[element]], path)
            content = asset.read_bytes()
            stored = f"{_digest(content)}/{_plain(asset.name)}"  # an asset without a name takes its file's
        files[stored] = content
        element.set(attribute, stored)
    return _canonical(root)
