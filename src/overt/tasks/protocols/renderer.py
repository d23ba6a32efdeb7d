"""Renders a template in a process of its own, which limits the time and memory that it takes.

It is run as a script, with JSON on standard input and output, and imports nothing of Overt's.
"""

import json
import sys
from typing import Any

from jinja2 import StrictUndefined, Template, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment


def sandbox() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True
    )
    # A prompt must be the same each time.
    del environment.filters["random"], environment.globals["lipsum"]
    return environment


def main() -> None:
    job = json.load(sys.stdin)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (job["seconds"], job["seconds"] + 1))
        resource.setrlimit(resource.RLIMIT_AS, (job["bytes"], job["bytes"]))
    environment = sandbox()
    try:
        tree = environment.parse(job["source"])
        needs = meta.find_undeclared_variables(tree) - _optional(tree)
        template = environment.from_string(tree)
    except Exception as error:
        print(json.dumps({"error": _worded(error)}))
        return
    results = [_result(template, row, job["characters"]) for row in job["rows"]]
    print(json.dumps({"needs": sorted(needs), "results": results}))


def _optional(tree: nodes.Template) -> set[str]:
    """The variables that the template tests for, or gives a default."""
    return {
        use.node.name
        for use in tree.find_all((nodes.Test, nodes.Filter))
        if isinstance(use, nodes.Test | nodes.Filter)
        and use.name in ("defined", "undefined", "default", "d")
        and isinstance(use.node, nodes.Name)
    }


def _result(template: Template, row: dict[str, Any], limit: int) -> dict[str, str]:
    parts, size = [], 0
    try:
        for part in template.generate(row):
            parts.append(part)
            if (size := size + len(part)) > limit:
                return {"error": f"it writes more than the limit of {limit:,} characters"}
    except Exception as error:  # A template is a program, and can raise anything.
        return {"error": _worded(error)}
    return {"text": "".join(parts)}


def _worded(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it needs more than the limit of memory"
    return str(error)[:200] or type(error).__name__


if __name__ == "__main__":
    main()
