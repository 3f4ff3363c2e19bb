"""Keeping secrets and absolute paths out of checkpoints, records, pages and trackers.

Only a `config.toml` holds them. Elsewhere a secret reads `<secret>`, and a path keeps its last
name, as in `<folder>/circuits`.
"""

import hashlib
import json
import logging
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from hairpin.cache import cache_folder
from hairpin.files import write_atomically

logger = logging.getLogger("hairpin")

SECRET, FOLDER = "<secret>", "<folder>"

_ORIGIN = "origin"
_SECRET_NAME = re.compile(
    r"(token|secret|pass(word|wd|phrase|code)|credential|cookie|bearer|authori[sz]ation)s?($|_)"
    r"|(^|_)(auth|pass|pwd?|pin|dsn|jwt|sig|signature|licen[cs]e)$"
    r"|(^|_|api|access|auth|private|licen[cs]e)key($|_id)"
)
# Any other key is taken for a secret, but these name an entry of a dictionary.
_ENTRY_NAME = re.compile(r"(obs|observation|action|reward|info|state|goal|image|pixels?)_key$")
_ISSUED_KEY = re.compile(r"\b(sk-|gh[pos]_|hf_|xox[bp]-|AKIA)[\w-]{16,}")
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^\s/]+(?=@)")
# These are `name=value` in an address or a command, `--name value`, and a header's `Name: value`.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?=(?P<name>[\w.-]++=|--?[\w.-]++ +(?!-)"""
    r"|(?:Authorization|Cookie|X-[\w-]++): (?:Bearer |Basic )?)"
    r"""(?P<value>"[^"]*"|'[^']*'|[^\s&;'"]+))"""
)
_ABSOLUTE = re.compile(r"/.|~[\w.-]*[\\/]|[A-Za-z]:[\\/]|\\\\")
_PATH_IN_TEXT = re.compile(
    r"(?:(?<![\w/.~>)\]}*:-])(?:~[\w.-]*)?/|(?<=:///)/?|(?<!\w)[A-Za-z]:[\\/](?!/))"
    r"(?:[^\s/\\'\"`<>]+[/\\]+)+"
)
_SHORTEST_IN_TEXT = 4  # a shorter secret cannot be told from the words around it


def redact(value: Any) -> Any:
    """Copy settings, or any other JSON, without their secrets and absolute paths."""
    return _map_texts(without_secrets(value), _remove_folders)


def without_secrets(value: Any, name: str = "") -> Any:
    """Copy JSON without its secrets, which are told by their names and by their look."""
    if _is_secret(name, value):
        return SECRET
    if isinstance(value, Mapping):
        return {key: without_secrets(each, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(each, flag) for flag, each in _name_items(value, name)]
    if not isinstance(value, str):
        return value
    text = _PASSWORD_IN_URL.sub(SECRET, value)
    for match in reversed(_find_secrets(text)):
        text = text[: match.start("value")] + SECRET + text[match.end("value") :]
    return text


def redact_text(text: str, settings: Any = None, paths: Iterable[Path] = ()) -> str:
    """Copy a message without the secrets of `settings`, and without any absolute path.

    A path that has spaces is found whole only if it is in `settings` or among `paths`.
    """
    for secret in sorted(_list_secrets(settings), key=len, reverse=True):
        if len(secret) >= _SHORTEST_IN_TEXT:
            text = text.replace(secret, SECRET)
    known = [x for x in list_texts(settings) if _ABSOLUTE.match(x)]
    for path in sorted([*known, *(str(x.resolve()) for x in paths)], key=len, reverse=True):
        text = re.sub(rf"(?<![\w/.]){re.escape(path)}", lambda x: _remove_folders(x[0]), text)
    return _PATH_IN_TEXT.sub(f"{FOLDER}/", without_secrets(text))


def redact_command(command: str, settings: Any = None) -> str:
    """Copy a POSIX command line without the values of its secret flags, or absolute paths."""
    words, settings = shlex.split(command), _keep_private(settings)
    for index, (flag, word) in enumerate(zip(["", *words], words, strict=False)):
        name = flag.rpartition(".")[2] if flag.startswith("--") and "." in flag else ""
        words[index] = redact_text(_remove_folders(without_secrets(word, name)), settings)
    return shlex.join(words)


def _keep_private(settings: Any) -> dict[str, list[str]]:
    """Reduce settings to their secrets and absolute paths, which are quicker to search again."""
    paths = [x for x in list_texts(settings) if _ABSOLUTE.match(x)]
    return {"secrets": list(_list_secrets(settings)), "paths": paths}


def find_withheld(settings: Mapping[str, Any]) -> list[str]:
    """List the keys under which a secret or a folder is still missing."""
    return [key for key, x in settings.items() if any(map(is_withheld, list_texts(x)))]


def is_withheld(text: str) -> bool:
    return SECRET in text or FOLDER in text


def pack_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Redact settings, and note their paths on this machine for `unpack_settings`."""
    private, shared = without_secrets(settings), redact(settings)
    if private == shared:
        return dict(shared)
    text = json.dumps(private)
    origin = hashlib.sha256(text.encode()).hexdigest()[:32]
    if not (note := _note_file(origin)).exists():
        try:
            note.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(note, text, durable=False)
        except OSError as error:
            logger.debug("Paths cannot be noted in %s: %s.", note.parent, error.strerror)
    return {**shared, _ORIGIN: origin}


def unpack_settings(settings: Mapping[str, Any], file: Path, section: str = "") -> dict[str, Any]:
    """Put back what `pack_settings` took from the settings in `file`, as far as it is found.

    It is looked for in the config of the file's run or evaluation, then in this machine's notes,
    and last by name, beside the file and in the working folder. The rest stays withheld.
    The settings are a whole config, or else that `section` of one.
    """
    tree = {key: value for key, value in settings.items() if key != _ORIGIN}
    if not find_withheld(tree):
        return tree
    for private in _read_private_settings(file.resolve(), str(settings.get(_ORIGIN))):
        tree = restore_private(tree, private.get(section, private))

    def locate(text: str) -> str:
        name = text.removeprefix(f"{FOLDER}/")
        file_name = re.sub(r"(?<=\.py):\w+$", "", name)
        if name != text and re.fullmatch(r"[^/\\]*\w[^/\\]*", name):
            for folder in (file.resolve().parent, Path.cwd()):
                if any(each.name == file_name for each in folder.iterdir()):
                    return str(folder / name)
        return text

    return dict(_map_texts(tree, locate))


def _read_private_settings(file: Path, origin: str) -> Iterator[Any]:
    owners = [x for x in file.parents[:4] if (x / "run.json").exists()]
    owners[:0] = [file.parent] if file.with_name("summary.json").exists() else []
    sources: list[tuple[Path, Callable[[str], Any]]] = [
        (folder / "config.toml", tomllib.loads) for folder in owners
    ]
    if re.fullmatch("[0-9a-f]{32}", origin):
        sources.append((_note_file(origin), json.loads))
    for path, parse in sources:
        try:
            yield parse(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            # Whatever needs a value that stays withheld says so.
            logger.debug("Nothing is taken from %s: %s", path, error)


def _note_file(origin: str) -> Path:
    return cache_folder() / "paths" / f"{origin}.json"


def restore_private(shared: Any, private: Any, name: str = "") -> Any:
    """Put back each part of `private` that `shared` holds in its redacted form."""
    if redact({name: private}) == {name: shared}:
        return private
    if isinstance(shared, dict) and isinstance(private, dict):
        return {
            k: restore_private(x, private[k], k) if k in private else x for k, x in shared.items()
        }
    return shared


def _is_secret(name: str, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    words = _ENTRY_NAME.sub("", words)
    if isinstance(value, Mapping | list | tuple):
        return bool(value) and _SECRET_NAME.search(words) is not None
    if not isinstance(value, str):
        is_count = re.search(r"tokens|(size|dim|count|length)$", words)
        return type(value) in (int, float) and not is_count and bool(_SECRET_NAME.search(words))
    return bool(value and (_ISSUED_KEY.search(value) or _SECRET_NAME.search(words)))


def _name_items(items: Sequence[Any], name: str) -> Iterator[tuple[str, Any]]:
    """Name each item of a list after the flag before it, if there is one."""
    for before, item in zip(["", *items], items, strict=False):
        is_value = re.fullmatch(r"--?[\w.-]+", str(before)) and not str(item).startswith("--")
        yield str(before) if is_value else name, item


def _find_secrets(text: str) -> list[re.Match[str]]:
    """Find the named values in a text that are secrets, without any that overlap."""
    found: list[re.Match[str]] = []
    for match in _NAMED_VALUE.finditer(text):
        is_apart = not found or match.start("value") >= found[-1].end("value")
        if is_apart and _is_secret(re.split("[=: ]", match["name"])[0], _parse(match["value"])):
            found.append(match)
    return found


def _parse(word: str) -> str | int:
    return int(word) if word.isdecimal() and len(word) < 20 else word


def _list_secrets(value: Any, name: str = "") -> Iterator[str]:
    if _is_secret(name, value):
        yield from list_texts(value) if isinstance(value, Mapping | list | tuple) else [str(value)]
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _list_secrets(each, str(key))
    elif isinstance(value, list | tuple):
        for flag, each in _name_items(value, name):
            yield from _list_secrets(each, flag)
    elif isinstance(value, str):
        yield from (x.rpartition(":")[2] for x in _PASSWORD_IN_URL.findall(value))
        yield from (match["value"].strip("'\"") for match in _find_secrets(value))


def _remove_folders(text: str) -> str:
    if _ABSOLUTE.match(text):
        return f"{FOLDER}/{PureWindowsPath(text).name}"  # which knows both kinds of slash
    return _PATH_IN_TEXT.sub(f"{FOLDER}/", text)


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to each text in JSON, keys included."""
    if isinstance(value, Mapping):
        return {_map_texts(key, change): _map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def list_texts(value: Any) -> list[str]:
    """List each text in JSON, keys included."""
    found: list[str] = []

    def keep(text: str) -> str:
        found.append(text)
        return text

    _map_texts(value, keep)
    return found
