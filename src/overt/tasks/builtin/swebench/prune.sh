set -euo pipefail
git for-each-ref --format='delete %(refname)' --no-merged HEAD | git update-ref --stdin
git reflog expire --expire=now --all
git gc -q --prune=now
