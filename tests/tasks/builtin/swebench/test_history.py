import os
import subprocess
from importlib import resources

import pytest

from overt.errors import MachineError
from tests.support.images import toy_row
from tests.support.swebench import task_of_rows, workspace_for

SCRIPT = resources.files("overt.tasks.builtin.swebench").joinpath("prune.sh").read_text()
HELPERS = """
commit() {
  echo "$1" > file; git add file
  GIT_COMMITTER_DATE="$2-01-01T00:00Z" git commit -qm "$1"
}
project() {
  git init -qb main
  commit first 2001; git tag -am v1 v1
  git checkout -qb stable; commit backport 2002; git tag v1.1; git checkout -q main
  commit base 2003; git tag base
}
"""


@pytest.fixture
def sh(tmp_path):
    """Run bash in a project's folder, with no configuration of this machine's."""
    (tmp_path / "project").mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    (tmp_path / ".gitconfig").write_text(
        "[user]\nname = T\nemail = t@example.com\n[protocol]\nallow = always\n"
    )

    def run(script, *args, check=True):
        command = ["bash", "-ec", HELPERS + script, "test", *args]
        done = subprocess.run(command, cwd=tmp_path / "project", env=env, capture_output=True)
        assert not (check and done.returncode), done.stderr.decode()
        return (done.stdout if check else done.stderr).decode()

    return run


def secrets_in(sh, folder=".git"):
    """What is left of the later commits, in any object or plain file."""
    objects = f"git --git-dir={folder} cat-file --batch-all-objects --batch"
    return sh(f"{objects} | grep -a SECRET || true; grep -rl SECRET {folder} || true")


HIDING_PLACES = {
    "refs": """
        git tag -am SECRET v2; git tag blob HEAD:file; git branch later
        git notes add -m SECRET base
        git clone -q . ../origin; git remote add origin ../origin; git fetch -q origin
        git remote set-head origin main; git worktree add -q ../other later
        git checkout -q stable; commit 'SECRET backport' 2005; git tag v1.2; git checkout -q main
        echo SECRET stash > file; git stash -q; git replace base~ HEAD; git pack-refs --all
        git reset -q --hard base""",
    "a clock that is behind": """
        git reset -q --hard base; commit SECRET 1999; git tag v2; git reset -q --hard base""",
    "a kept pack": """
        git repack -qadb; git commit-graph write --reachable; git multi-pack-index write
        for pack in .git/objects/pack/*.pack; do touch ${pack%pack}keep; done
        git reset -q --hard base""",
    "a cruft pack": """
        git reset -q --hard base; git reflog expire --expire=all --all; git gc -q --cruft""",
    "a pack with no index": """
        git reset -q --hard base; git reflog expire --expire=all --all; git gc -q --prune=now
        echo SECRET > .git/objects/pack/tmp_pack_1""",
    "a blob alone": """
        git reset -q --hard base; git reflog expire --expire=all --all; git gc -q --prune=now
        echo SECRET | git hash-object -w --stdin""",
    "a borrowed store": """
        git reset -q --hard base; mv .git/objects ../store; mkdir -p .git/objects/info
        realpath ../store > .git/objects/info/alternates""",
}


@pytest.mark.slow
@pytest.mark.parametrize("place", HIDING_PLACES)
def test_later_history_goes_and_the_rest_stays(sh, tmp_path, place):
    sh(f"project; commit SECRET 2004\n{HIDING_PLACES[place]}")
    sh("echo set-up >> file; git commit -qam SWE-bench; touch new; git add new; echo x >> file")
    state = (
        "git --no-replace-objects log --format=%H; git status --short; git diff HEAD; git describe"
    )
    before = sh(state)
    assert secrets_in(sh)
    sh(SCRIPT, "base")
    assert secrets_in(sh) == ""
    assert sh(state) == before
    assert sh("git tag; git remote; git fsck --full --unreachable").split() == [
        "base",
        "v1",
        "v1.1",
    ]
    assert not (tmp_path / "store").exists()
    assert not list(tmp_path.glob("project/.git/*_HEAD"))


def test_a_repository_with_nothing_later_is_not_packed_again(sh):
    sh("project; git gc -q --prune=now; git commit -q --allow-empty -m SWE-bench")
    objects = "find .git/objects/?? .git/objects/pack -type f -printf '%p %i\\n' | sort"
    before = sh(objects)
    sh(SCRIPT, "base")
    assert sh(objects) == before


def test_several_commits_after_the_base_become_one_with_the_same_files(sh):
    sh("project; commit SECRET 2004; commit set-up 2005")
    sh(SCRIPT, "base")
    assert secrets_in(sh) == ""
    assert sh("git status --short; cat file; git describe --tags HEAD~") == "set-up\nbase\n"


@pytest.mark.slow
def test_submodules_are_pruned_too(sh):
    sh("""
        mkdir ../library; (cd ../library; project; commit SECRET 2004)
        git init -qb main
        git submodule -q add ../library used; git submodule -q add ../library 'not used'
        git clone -q ../library embedded
        for each in used 'not used' embedded; do git -C "$each" checkout -q base; done
        git add -A; commit base 2003; git submodule -q deinit 'not used'""")
    sh(SCRIPT, "HEAD")
    for folder in (".git/modules/used", "'.git/modules/not used'", "embedded/.git"):
        assert secrets_in(sh, folder).strip() == ""
    assert sh("git status --short; git -C used log --format=%s").split() == ["base", "first"]


def test_the_check_notices_a_repack_that_kept_too_much(sh):
    sh("project; commit SECRET 2004; git reset -q --hard base")
    everything = (
        "git cat-file --batch-all-objects --batch-check='%(objectname)' | command git \"$@\""
    )
    git = f'git() {{ case $* in *pack-objects*) {everything};; *) command git "$@";; esac; }}\n'
    assert "still holds objects" in sh(git + SCRIPT, "base", check=False)


@pytest.mark.parametrize(("git_history", "commits"), [("pruned", 1), ("full", 2)])
def test_the_fix_in_the_toy_image_is_out_of_reach_by_choice(tmp_path, git_history, commits):
    task = task_of_rows(tmp_path, toy_row())
    with workspace_for(task) as workspace:
        task.preparation(task.problems()[0], git_history)(workspace)
        kinds = workspace.exec("git cat-file --batch-all-objects --batch-check", cwd=task.folder)
    assert kinds.output.count(" commit ") == commits


def test_a_base_commit_that_the_image_lacks_is_a_fault(tmp_path):
    task = task_of_rows(tmp_path, toy_row(base_commit="1" * 40))
    with workspace_for(task) as workspace, pytest.raises(MachineError, match="has no commit 1111"):
        task.preparation(task.problems()[0], "pruned")(workspace)
