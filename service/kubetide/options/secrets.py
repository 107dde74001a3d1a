"""Reads secrets and TLS keys, and keeps secrets out of logs, errors and status."""

import os
import re
import ssl
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cachetools import LRUCache

from kubetide.options.base import Unusable

REDACTED = "[redacted]"
_MAX_BYTES = 64 << 10
# Replacing a shorter text would garble messages, and show what the text is.
_SHORTEST_HIDDEN = 4
_SHORTEST_HIDDEN_PART = 12
_URL = re.compile(r"([a-z][a-z0-9+]{0,15}://)(?:[^\s/]*@)?([^\s/?#'\"]*)([^\s'\"]*)", re.IGNORECASE)

# Secrets in use are read, and so renewed here, for every request.
_hidden: LRUCache[str, None] = LRUCache(4096)


def hide(value: str) -> None:
    """Has `redact` remove the value, as for one that is derived from a secret."""
    if len(value) >= _SHORTEST_HIDDEN:
        _hidden[value] = None


def hide_url(url: str) -> None:
    """Hides the parts that can be a token, since a reply may quote them with no host before."""
    for part in _possible_tokens(url):
        hide(part)


@lru_cache(maxsize=256)
def _possible_tokens(url: str) -> frozenset[str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return frozenset()
    pieces = (parts.path, *re.split("[/&=]", f"{parts.path}/{parts.query}"))
    long = [piece for piece in pieces if len(piece) >= _SHORTEST_HIDDEN_PART]
    return frozenset([unquote(parts.password or ""), *long, *map(unquote, long)])


def redact(text: str) -> str:
    """Removes every secret that has been read, and all of any URL but its scheme and host."""
    text = _URL.sub(lambda url: url[1] + url[2] + ("/..." if url[3].strip("/") else ""), text)
    for value in sorted(_hidden, key=len, reverse=True):
        text = text.replace(value, REDACTED)
    # A reply may cut short what it quotes. A URL starts with its host, which is shown.
    long = (value for value in _hidden if len(value) > _SHORTEST_HIDDEN_PART and "://" not in value)
    for start in {value[:_SHORTEST_HIDDEN_PART] for value in long}:
        if start in text:
            text = re.sub(re.escape(start) + r"[^\s'\"]*", REDACTED, text)
    return text


def check_source(kind: str, key: str, value: str) -> None:
    """Raises ValueError, which does not quote the value: that may be the secret itself."""
    if kind == "env" and not re.fullmatch(r"[\w.-]+", value):
        raise ValueError(f"`{key}` takes only the name of a variable, with no $ and not its value")
    if kind == "file" and "://" in value:
        raise ValueError(f"`{key}` takes the path of a file, and not what the file holds")


class Secret:
    """A value that is read anew each time, so that a rotation needs no restart."""

    def __init__(self, option: str, *, file: str = "", env: str = "", text: str = "") -> None:
        self._option = option
        self._file, self._env, self._text = file, env, text

    @classmethod
    def of(cls, options: object, name: str) -> "Secret | None":
        """From whichever of the options NAME, NAME_file and NAME_env exists and is set.

        Raises ValueError if several are, so call it in `__post_init__` too.
        """
        keys = {"text": name, "file": f"{name}_file", "env": f"{name}_env"}
        given = {kind: value for kind, key in keys.items() if (value := getattr(options, key, ""))}
        if len(given) > 1:
            first, second, *_ = (keys[kind] for kind in given)
            raise ValueError(f"`{second}` cannot be given together with `{first}`")
        for kind, value in given.items():
            check_source(kind, keys[kind], value)
        return cls(keys[next(iter(given))], **given) if given else None

    def read(self) -> str:
        """Without the white space around it. Raises Unusable."""
        if self._text:
            return self._text
        value = (self._read_file() if self._file else os.environ.get(self._env, "")).strip()
        if not value:
            raise Unusable(f"{self._option}: {self} is empty{'' if self._file else ' or not set'}")
        hide(value)
        return value

    def _read_file(self) -> str:
        try:
            with Path(self._file).open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
            if len(data) > _MAX_BYTES:
                raise Unusable(f"{self._option}: {self} is over {_MAX_BYTES >> 10} KiB")
            return data.decode("utf-8-sig")
        except OSError as error:
            what = self._file
            if not self._is_surely_a_path():
                what = "the file that it names, relative to the working directory"
            raise Unusable(f"{self._option}: cannot read {what}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise Unusable(f"{self._option}: {self} is not UTF-8 text") from None

    def _is_surely_a_path(self) -> bool:
        return self._file.startswith(("/", ".", "~")) or os.path.lexists(self._file)

    def __repr__(self) -> str:
        """Says where it comes from, unless that could be the secret, pasted into the wrong key."""
        if self._file:
            return self._file if self._is_surely_a_path() else f"the file of {self._option}"
        if self._env:
            is_name = re.fullmatch("[A-Z_][A-Z0-9_]*", self._env) or self._env in os.environ
            return f"${self._env}" if is_name else f"the variable of {self._option}"
        return REDACTED


def tls_context(ca_file: str, cert_file: str, key_file: str) -> ssl.SSLContext:
    """Trusts `ca_file`, or else the system's authorities. Raises Unusable."""

    def refuse_password() -> str:
        # OpenSSL would ask for it on the terminal.
        raise Unusable("key_file: the key is encrypted")

    loading = f"ca_file: cannot load {ca_file}"
    try:
        context = ssl.create_default_context(cafile=ca_file or None)
        loading = f"cert_file: cannot load {cert_file} with its key"
        if cert_file:
            context.load_cert_chain(cert_file, key_file or None, refuse_password)
    except OSError as error:
        raise Unusable(f"{loading}: {error.strerror}") from None
    # Many private CAs lack the key identifiers that Python 3.13 insists on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def file_versions(*paths: str) -> tuple[object, ...]:
    """A value that changes when any of the files does, as when a certificate is rotated."""
    versions = []
    for path in filter(None, paths):
        with suppress(OSError):
            stat = os.stat(path)
            versions.append((stat.st_ino, stat.st_mtime_ns, stat.st_size))
    return tuple(versions)
