"""`overt doctor`: what this machine can do, and how to add what it cannot."""

import argparse
import json
import os
import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from overt.cli.options import add_settings, typed_layer
from overt.errors import MachineError, OvertError
from overt.sandbox.languages import ALL_NAMES, require_known
from overt.sandbox.scorer import LocalScorer, survey
from overt.settings.base import pick
from overt.settings.groups import ScoreSettings
from overt.settings.loading import STARTED
from overt.settings.workspaces import MEMORY_MB
from overt.workspaces.programs import PROGRAMS
from overt.workspaces.spec import WorkspaceSpec
from overt.workspaces.workspace import runtime_facts

_WIDTH = max(map(len, ALL_NAMES))

EXAMPLES = (
    "overt doctor",
    "overt doctor js cpp",
)


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
    fix: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "languages",
        nargs="*",
        metavar="LANGUAGE",
        help="Check only these toolchains, and exit with 1 if one does not work",
    )
    parser.add_argument("--json", action="store_true", help="Print the findings as JSON")
    add_settings(parser, [ScoreSettings], only=("sandbox", "python"))


def run(args: argparse.Namespace) -> None:
    for name in (named := args.languages):
        require_known(name)
    settings = pick(ScoreSettings, [typed_layer(args)])
    sections = {
        "sandbox": [Finding(p.name, p.active, p.reason) for p in survey(settings)],
        "toolchains": _toolchains(named or ALL_NAMES, settings),
        "workspaces": _workspaces(),
        "gpu": _gpu(),
        "servers": _servers(),
        "extras": _extras(),
    }
    results: dict[str, dict[str, Finding]] = {}
    for title, findings in sections.items():
        if not args.json:
            print(f"\n{title}" if results else title)
        results[title] = {}
        # A toolchain's first check can take many seconds, so each row shows when it is known.
        for finding in findings:
            results[title][finding.name] = finding
            if not args.json:
                print(_row(finding), flush=True)
    if args.json:
        rows = {title: [f._asdict() for f in part.values()] for title, part in results.items()}
        print(json.dumps(rows, indent=2))
    if broken := [name for name in named or ["python"] if not results["toolchains"][name].ok]:
        raise MachineError(f"Overt cannot run {', '.join(broken)} on this machine")


def _toolchains(languages: Sequence[str], settings: ScoreSettings) -> Iterator[Finding]:
    with LocalScorer(settings) as sandbox:
        for language in languages:
            try:
                yield Finding(language, True, sandbox.check(language))
            except OvertError as error:
                yield Finding(language, False, error.message, error.hint)


def _workspaces() -> Iterator[Finding]:
    """The default runtime. It is tried only if its programs are installed already."""
    if PROGRAMS.state != "built":
        detail = f"its programs are not installed ({PROGRAMS.size})"
        yield Finding("rootless", False, detail, "run `overt env build workspace`")
        return
    try:
        facts = runtime_facts(WorkspaceSpec("", None, "rootless", False, MEMORY_MB, 0))
        yield Finding("rootless", True, facts.runtime)
    except OvertError as error:
        yield Finding("rootless", False, error.message, error.hint)


def _gpu() -> Iterator[Finding]:
    """The cards and their kernels. Importing torch is slow, so it waits for a sign of a driver."""
    driver = Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi")
    if not driver and os.environ.get("TRITON_INTERPRET") != "1":
        yield Finding("card", False, "no NVIDIA driver found")
    elif not (_version("torch") and _version("transformers")):
        fix = "pip install '.[torch]' in Overt's checkout"
        yield Finding("card", False, "there is an NVIDIA driver, but no torch to use it", fix)
    else:
        from overt.backends.torch.cuda.survey import survey_cards

        yield from (Finding(*finding) for finding in survey_cards())


def _servers() -> Iterator[Finding]:
    """The servers that Overt can start, each with its program."""
    for backend, program in STARTED.items():
        path = shutil.which(program)
        yield Finding(backend, bool(path), path or f"there is no {program} on the PATH")


def _extras() -> Iterator[Finding]:
    """Each extra that Overt's own metadata declares, with the versions of its packages."""
    packages: dict[str, list[str]] = {}
    for requirement in metadata.requires("overt") or ():
        match = re.match(r"([\w.-]+).*extra == .([\w-]+).", requirement)
        if match and match[2] != "dev" and match[1] != "overt":
            packages.setdefault(match[2], []).append(match[1])
    for extra, names in packages.items():
        versions = {name: _version(name) for name in names}
        if missing := [name for name, version in versions.items() if version is None]:
            fix = f"pip install '.[{extra}]' in Overt's checkout"
            yield Finding(extra, False, f"lacks {', '.join(missing)}", fix)
        else:
            yield Finding(extra, True, ", ".join(f"{n} {v}" for n, v in versions.items()))


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _row(finding: Finding) -> str:
    head = f"  {finding.name:<{_WIDTH}}  {'ok' if finding.ok else 'no'}  "
    text = f"{finding.detail}\nfix: {finding.fix}" if finding.fix else finding.detail
    return (head + textwrap.indent(text, " " * len(head)).lstrip()).rstrip()
