import json
import lzma
import subprocess

import pytest

from overt.tasks.builtin.swebench.patches import changed_files, touched_tests


def edits(*paths):
    return "".join(f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n" for path in paths)


def test_the_files_are_those_that_git_names(tmp_path):
    script = r"""
        git init -q
        seq 20 > 'old name'; seq 30 60 > 'café'; echo gone > gone; echo x > mode
        echo '-- a/no' > sql
        git add -A; tree=$(git write-tree)
        mv 'old name' 'new "name"'
        mv 'café' 'thé'; rm gone; chmod +x mode; echo '++ b/no' > sql; echo more >> sql
        mkdir 'a b'; touch 'a b/empty'; printf '\0' > 'tab	ü.bin'
        git add -A
        git diff --cached -M $tree > .git/patch
        git diff --cached --no-renames --name-only -z $tree
    """
    names = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, check=True)
    expected = set(names.stdout.decode().split("\0")[:-1])
    assert len(expected) == 9
    assert changed_files((tmp_path / ".git/patch").read_text("utf-8")) == expected


@pytest.mark.parametrize(
    "path",
    [
        "data/in.txt",
        "pkg/conftest.py",
        "tests/a/models.py",
        "pkg/test_a.py",
        "a_test.go",
        "a.spec.ts",
    ],
)
def test_a_test_file_is_named(path):
    patch = edits(path, "django/test/client.py", "latest.py", "tests/runner.py")
    gold = edits("tests/runner.py", "pkg/conftest.py")
    assert touched_tests(patch, edits("data/in.txt"), gold) == (path,)


def test_58_of_geminis_patches_touch_the_test_patchs_files(data_dir):
    def column(name, field):
        with lzma.open(data_dir / "swebench" / f"{name}.jsonl.xz") as lines:
            return {row["instance_id"]: row[field] for row in map(json.loads, lines)}

    tests, patches = column("verified", "test_patch"), column("gemini-3-pro.preds", "model_patch")
    assert sum(bool(changed_files(patches[id]) & changed_files(tests[id])) for id in tests) == 58
