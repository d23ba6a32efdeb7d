# Leaves in the current folder's repository only what existed at the commit $1, and checks that.
# The files, the index and HEAD's tree stay as they are, so `git diff` applies in a fresh workspace.
set -euo pipefail
export GIT_NO_REPLACE_OBJECTS=1 LC_ALL=C
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() { echo "$*" >&2; exit 1; }

# Images end with one commit of their set-up. Any more become one.
put_head_on_base() {
  local head
  head=$(git rev-parse HEAD)
  if [[ $head != "$base" && $(git rev-parse "$head^@") != "$base" ]]; then
    head=$(git -c user.name=Overt -c user.email=overt@localhost \
      commit-tree "$head^{tree}" -p "$base" <<< 'Set up the environment')
    git update-ref HEAD "$head"
  fi
}

# Prints each ref but the branches and tags that are at HEAD, or that hold no later commit.
# A commit is later if it descends from the base, or is no ancestor of it and not older.
later_refs() {
  local time
  time=$(git rev-list --timestamp -1 "$base" --)
  {
    git rev-list --timestamp --parents --topo-order --reverse --branches --tags "^$base" --
    git for-each-ref --format='%(objectname)^{} %(refname)' |
      git cat-file --batch-check='ref %(objecttype) %(objectname) %(rest)'
  } | awk -v base="$base" -v time="${time% *}" -v head="$(git rev-parse HEAD)" '
    $1 != "ref" {
      if ($1 + 0 >= time + 0) later[$2]
      for (i = 3; i <= NF; i++) if ($i "" == base "" || $i in later) later[$2]
      next
    }
    $2 != "commit" || $4 !~ /^refs\/(heads|tags)\// || ($3 in later && $3 "" != head "") { print $4 }'
}

remove_refs() {
  local remote
  later_refs | awk '{ print "option no-deref"; print "delete " $0 }' | git update-ref --stdin
  for remote in $(git remote); do git config --remove-section "remote.$remote"; done
  git reflog expire --expire=all --all
}

# Removes reflogs, ORIG_HEAD, the last commit's message, commit-graphs, and whatever else is not needed.
remove_traces() {
  local path
  for path in "$GIT_DIR"/*; do
    case ${path##*/} in
      HEAD | config* | index | sharedindex.* | shallow | packed-refs | refs | reftable) ;;
      objects | modules | info | hooks | lfs) ;;
      *) rm -rf "$path" ;;
    esac
  done
  rm -rf "$GIT_DIR"/{refs/remotes,info/refs,objects/info/{commit-graph*,packs}}
  find "$GIT_DIR/objects" -mindepth 1 -maxdepth 1 ! -name '??' ! -name info ! -name pack \
    -exec rm -rf {} +
}

# Git has found each reachable object, so equal counts mean that there is no other.
holds_only_reachable() {
  local stored
  stored=$(git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)
  [[ $stored -eq $(wc -l < "$scratch/reachable") && ! -e $GIT_DIR/objects/info/alternates &&
    $(git count-objects -v 2> /dev/null) == *$'\ngarbage: 0\n'* ]]
}

# With a window of 0, git copies the deltas that it has, and looks for no others.
replace_objects() {
  git count-objects -v 2> /dev/null | sed -n 's/^alternate: //p' >> "$scratch/alternates"
  mkdir -p "$GIT_DIR"/kept "$GIT_DIR"/objects/pack
  git -c core.fsync=none -c pack.packSizeLimit=0 pack-objects -q --window=0 --delta-base-offset \
    "$GIT_DIR/kept/pack" < "$scratch/reachable" > /dev/null
  rm -rf "$GIT_DIR"/objects/*
  mkdir "$GIT_DIR/objects/info"
  mv "$GIT_DIR/kept" "$GIT_DIR/objects/pack"
}

prune() (
  export GIT_DIR=$1 GIT_WORK_TREE=$PWD
  [[ ! -e $GIT_DIR/commondir ]] || fail "$GIT_DIR is a linked worktree of another repository"
  base=$(git rev-parse -q --verify "$2^{commit}") || fail "$GIT_DIR has no commit $2"
  put_head_on_base
  remove_refs
  remove_traces
  git rev-list --objects --all --indexed-objects HEAD -- > "$scratch/reachable"
  if ! holds_only_reachable; then
    replace_objects
    holds_only_reachable || fail "$GIT_DIR still holds objects that nothing refers to"
  fi
  left=$(later_refs)
  [[ -z $left ]] || fail "$GIT_DIR still holds $left"
)

# Prints the git folder of the project, and then those of its checked-out submodules.
git_folders() (
  cd "$1"
  folder=$(cd "$(git rev-parse --resolve-git-dir .git)" && pwd -P)
  echo "$folder"
  git --git-dir="$folder" ls-files -z --stage | tr '\0' '\n' | sed -n $'s/^160000 [^\t]*\t//p' |
    while IFS= read -r path; do
      if [[ -e $path/.git ]]; then git_folders "./$path"; fi
    done
)

git_folders . > "$scratch/folders"
read -r project < "$scratch/folders"
if [[ -d $project/modules ]]; then
  find "$project/modules" -type f -name HEAD | while IFS= read -r head; do
    if [[ -d ${head%HEAD}objects ]]; then echo "${head%/HEAD}"; fi
  done >> "$scratch/folders"
fi
touch "$scratch/alternates"
sort -u "$scratch/folders" | while IFS= read -r folder; do
  if [[ $folder == "$project" ]]; then prune "$folder" "$1"; else prune "$folder" HEAD; fi
done
# Only now, as several repositories may have borrowed from one store.
while IFS= read -r store; do
  grep -qxF "${store%/objects}" "$scratch/folders" || rm -rf "$store"
done < "$scratch/alternates"
