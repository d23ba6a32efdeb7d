"""What docs/architecture.md says of the source. import-linter checks the imports."""

import ast
import re
from collections import Counter
from pathlib import Path

import overt
from tests.support.generated_docs import DOCS

SOURCE = Path(overt.__file__).parent
MODULES = sorted(SOURCE.rglob("*.py"))
PAGE = (DOCS / "architecture.md").read_text()


def test_no_folder_has_more_than_25_files():
    sizes = Counter(module.parent for module in MODULES)
    assert {folder: size for folder, size in sizes.items() if size > 25} == {}


def test_no_two_classes_share_a_name():
    trees = (ast.parse(module.read_bytes()) for module in MODULES)
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_page_names_every_package_and_no_path_that_is_gone():
    paths = set(re.findall(r"`((?!tests/)[\w/]+(?:/|\.py))`", PAGE))
    assert [path for path in paths if not any(SOURCE.rglob(path))] == []
    packages = {f"{init.parent.name}/" for init in SOURCE.glob("*/__init__.py")}
    assert packages - paths == set()
