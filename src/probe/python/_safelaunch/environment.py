"""Gives the script its user's own environment, and still gets the probe into the Pythons that it starts."""

from __future__ import annotations

import os
import sys

from . import channel, hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Mapping

_PATH = "PYTHONPATH"
# The launchers' entries in it.
_OURS = "SAFELAUNCH_PROBE_PATH"
# "unset" or "empty" where the user's own had no entry.
_BLANK = "SAFELAUNCH_PROBE_PATH_WAS"
# What the launcher set only because the user had not.
_DEFAULTS = "SAFELAUNCH_PROBE_DEFAULTS"
_LEADS_TO_PYTHON = ("python", "torchrun", "accelerate", "deepspeed", "safelaunch", ".py", ".sh")
_LONGEST_SCRIPT = 65536
_LONGEST_VARIABLE = 4096
_EINVAL = 22

_folders: list[str] = []


def _restore_path() -> None:
    _folders[:] = filter(None, os.environ.get(_OURS, "").split(":"))
    blank = os.environ.pop(_BLANK, "")
    entries = [entry for entry in os.environ.get(_PATH, "").split(":") if entry not in _folders]
    if entries or blank == "empty":
        os.environ[_PATH] = ":".join(entries)
    else:
        os.environ.pop(_PATH, None)
    # Without us, a shell's PYTHONPATH=src:$PYTHONPATH would have left an empty entry, which means the working
    # directory. We cannot see whether the shell wrote it that way, so it goes last, where it hides nothing.
    if entries and blank and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def _let_defaults_yield() -> None:
    ours = {name: os.environ.get(name) for name in os.environ.get(_DEFAULTS, "").split()}
    original = os.environ.setdefault

    def setdefault(key: str, value: str) -> str:
        if key in ours and ours.pop(key) == os.environ.get(key):
            os.environ[key] = value
        return original(key, value)

    if ours:
        os.environ.setdefault = setdefault  # type: ignore[method-assign]


def _is_private(folder: str) -> bool:
    """A cleaner may have removed the folder, and another user may have made one at its path."""
    try:
        found = [os.stat(path) for path in (folder, os.path.dirname(folder))]
    except OSError:
        return False
    return all(status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022 for status in found)


def _is_script(program: str) -> bool:
    for folder in [""] if "/" in program else os.get_exec_path():
        path = os.path.join(folder, program)
        if os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK):
            with open(path, "rb", buffering=0) as file:
                return file.read(2) == b"#!"
    return False


def _sets_path_if_unset(text: str) -> bool:
    """A shell would take our entry for the user's own choice, in PYTHONPATH=${PYTHONPATH:-src}."""
    for name in text.split():
        if name.endswith(".sh") and os.path.isfile(name):
            with open(name, "rb", buffering=0) as file:
                text += file.read(_LONGEST_SCRIPT).decode(errors="replace")
    defaults = [rest.lstrip(":") for rest in text.split("${" + _PATH)[1:]]
    return any(rest[:1] in "-=" and not rest[1:].lstrip("\"'").startswith("}") for rest in defaults)


def _may_start_python(command: Any) -> bool:
    words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
    if not isinstance(words, (list, tuple)):
        return False  # Looking through an iterator would use it up.
    text = " ".join(map(os.fsdecode, words))
    if not os.environ.get(_PATH) and _sets_path_if_unset(text):
        return False
    return any(sign in text for sign in _LEADS_TO_PYTHON) or _is_script(os.fsdecode(words[0]).split(" ")[0])


def _with_probe(theirs: Mapping[Any, Any]) -> dict[str, str]:
    """What a child needs on top of that environment. Nothing where the script has left us out of it."""
    folders = list(filter(_is_private, _folders))
    if "SAFELAUNCH_PROBE" not in theirs or not folders:
        return {}
    own = theirs.get(_PATH)
    if own:
        return {_PATH: ":".join([*folders, os.fsdecode(own)])}
    return {_PATH: ":".join(folders), _BLANK: "unset" if own is None else "empty"}


def _pass_on(call: hooks.Call, command: str) -> Callable[[], None] | None:
    if not _may_start_python(call.get(command)):
        return None
    given = call.get("env")
    added = _with_probe(os.environ if given is None else given)
    if given is not None:
        call.set("env", {**given, **added})
        return None

    # The child inherits the C library's environment, which os.environ does not read again.
    def take_back() -> None:
        for name in added:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)

    for name, value in added.items():
        os.putenv(name, value)
    return take_back


def _hook_start(owner: object, name: str, command: str, names: tuple[str, ...] = ()) -> None:
    def before(call: hooks.Call) -> None:
        if name.startswith("exec") and channel.pid == os.getpid():
            channel.send("exec")
        call.finally_ = _pass_on(call, command)

    hooks.wrap(owner, name, before, names=names)


def _forgive_syncing_output(name: str) -> None:
    """Without us the job's output may be a file, which can be synced. Our pipe cannot."""
    sync = getattr(os, name)

    def wrapper(fd: Any) -> None:
        try:
            sync(fd)
        except BaseException as error:
            is_invalid = getattr(error, "errno", None) == _EINVAL
            if not is_invalid or (fd if isinstance(fd, int) else fd.fileno()) not in (1, 2):
                hooks.leave_traceback(error)
                raise

    hooks.replace(os, name, wrapper)


def attach() -> None:
    """A shell script may have put a secret in a variable, and the launcher can redact only what it knows."""
    values = {name: value for name, value in os.environ.items() if len(value) <= _LONGEST_VARIABLE}
    channel.send("variables", values=values)


def install() -> None:
    for name in ("fsync", "fdatasync"):
        _forgive_syncing_output(name)
    _restore_path()
    _let_defaults_yield()
    _hook_start(os, "system", "command", ("command",))
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
        _hook_start(os, name, "argv", ("path", "argv", "env"))
    hooks.after_import("subprocess", lambda module: _hook_start(module.Popen, "_execute_child", "args"))
    hooks.after_import("multiprocessing.util", lambda module: _hook_start(module, "spawnv_passfds", "args"))
