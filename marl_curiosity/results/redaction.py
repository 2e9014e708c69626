"""Removes the directories from the paths in settings, since results are meant to be published."""

import hashlib
import re
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from ..utils.config_diff import DIGEST_KEYS

_ABSOLUTE_PATH = re.compile(r"(/[^/]+/|[A-Za-z]:[\\/]|\\\\).+")
_DIGEST_SUFFIX = re.compile(r"@[0-9a-f]{12}$")


def _redact_value(value: Any, appends_digest: bool) -> Any:
    if isinstance(value, list):
        return [_redact_value(x, appends_digest) for x in value]
    if isinstance(value, dict):
        return {key: _redact_value(x, appends_digest) for key, x in value.items()}
    if not (isinstance(value, str) and _ABSOLUTE_PATH.fullmatch(value)):
        return value
    name = (PurePosixPath if value.startswith("/") else PureWindowsPath)(value).name
    return f"{name}@{hashlib.sha256(value.encode()).hexdigest():.12}" if appends_digest else name


def redact_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Replace each absolute path in the flat `settings` by its last component.

    Unless the input's digest is recorded, the path's own is appended, so that runs on different
    inputs are not pooled.
    """
    return {
        key: _redact_value(value, appends_digest=DIGEST_KEYS.get(key) not in settings)
        for key, value in settings.items()
    }


def redact_override(override: str) -> str:
    """The same for a command line's `key=value`."""
    key, separator, value = override.partition("=")
    return key + separator + _redact_value(value, appends_digest=False)


def remove_digest_suffix(value: str) -> str:
    return _DIGEST_SUFFIX.sub("", value)
