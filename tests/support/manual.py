"""The manual's pages, and a shell that runs their examples in this process."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

from support import ROOT, free_port

PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("edgeship/models/*/*.md")]
)
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
# These set up a machine, and are not run. .ci/run installs edgeship as the README says.
SET_UP = {"apt", "micromamba", "cross_build.sh", "python3", "python3.14", "source", "pytest"}
_MADE = {}  # a copy of the folder that each slow command made


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, *languages):
    """Each block of code in these languages, as its language and its text."""
    found = re.findall(r"(?s)```(\w*)\n(.*?)```", page.read_text("utf-8"))
    return [(language, text) for language, text in found if language in languages]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def sections(page):
    """The text under each heading, by its anchor."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    _, *parts = re.split(r"(?m)^#+ (.*)\n", prose)
    return dict(zip(map(anchor_of, parts[::2]), parts[1::2], strict=True))


def split_at(words, separator):
    groups = [[]]
    for word in words:
        if word == separator:
            groups.append([])
        else:
            groups[-1].append(word)
    return [group for group in groups if group]


class Shell(ExitStack):
    """Runs lines with `&&`, `|` and `>` in the current folder, and fails if any command does.

    Absolute paths are taken to lie in that folder, and a cluster's address on loopback.
    """

    def __init__(self, cli, monkeypatch):
        super().__init__()
        self._cli, self._monkeypatch = cli, monkeypatch
        self._port = free_port()
        self._origins = {}  # the command that made each run

    def run(self, line):
        line = re.sub(r"(?<=[ =])/(?=models|shared|var)", f"{Path.cwd()}/", line)
        line = line.replace("10.0.0.1:8786", f"127.0.0.1:{self._port}")
        line = line.replace("--metrics 9464", "--metrics 0")
        for pipeline in split_at(shlex.split(line, comments=True), "&&"):
            command, *target = split_at(pipeline, ">")
            output = b""
            for words in split_at(command, "|"):
                output = self._command(Path(words[0]).name, words[1:], output)
            if target:
                Path(*target[0]).write_bytes(output)

    def _command(self, program, arguments, piped):
        match program:
            case "edgeship":
                if arguments[0] in ("train", "export"):
                    return self._make_once(arguments)
                return self._edgeship(arguments, piped)
            case "sensor":
                return Path("lines.raw").read_bytes()
            case "pip":
                for extras in re.findall(r"\[(.*?)\]", " ".join(arguments)):
                    assert set(extras.split(",")) <= set(EXTRAS)
            case "export":
                self._monkeypatch.setenv(*arguments[0].split("="))
            case "dask":
                self._dask(arguments)
            case "python":
                self._script(*arguments)
            case _ if program not in SET_UP:
                ran = subprocess.run([program, *arguments], input=piped, stdout=subprocess.PIPE)
                assert ran.returncode == 0
                return ran.stdout
        return b""

    def _edgeship(self, arguments, piped):
        Path(".piped").write_bytes(piped)
        with Path(".piped").open() as stdin:
            self._monkeypatch.setattr(sys, "stdin", stdin)
            ran = self._cli(*arguments)
        assert ran.code == 0, f"edgeship {shlex.join(arguments)}\n{ran.out}{ran.err}"
        return ran.out.encode()

    def _make_once(self, arguments):
        """Trains or exports, or copies the folder that the same command made for another page."""
        at = arguments.index("-o")
        output = Path(arguments[at + 1]).absolute()
        rest = arguments[:at] + arguments[at + 2 :]
        key = tuple(self._origins.get(Path(word).absolute(), word) for word in rest)
        if key in _MADE:
            shutil.copytree(_MADE[key], output, dirs_exist_ok=True)
        else:
            self._edgeship(arguments, b"")
            _MADE[key] = shutil.copytree(output, Path.cwd() / ".made" / str(len(_MADE)))
        self._origins[output] = key
        return b""

    def _script(self, script, *arguments):
        """In this process, so that it too meets the stand-in for a GPU."""
        self._monkeypatch.setattr(sys, "argv", [script, *arguments])
        exec((ROOT / script).read_text(), {"__name__": "__main__"})

    def _dask(self, arguments):
        arguments = [word.replace("10.0.0.1", "127.0.0.1") for word in arguments]
        port = ["--port", str(self._port)] if arguments[0] == "scheduler" else []
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *port, "--no-dashboard"],
            env=os.environ | {"DASK_DISTRIBUTED__DASHBOARD__ADDRESS": "127.0.0.1:0"},
            stderr=subprocess.DEVNULL,
        )
        self.enter_context(process)
        self.callback(process.terminate)
