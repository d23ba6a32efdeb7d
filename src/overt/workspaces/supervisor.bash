# The first process of every workspace. It runs Overt's commands, one at a time.
#
# It uses only what is built into bash, and the kernel shields a first process from the signals of
# the others, so no command can take away what it needs. Overt sends a token on a line. The script
# is then the file TOKEN in /.overt, and its output goes to the FIFO TOKEN.out. The answer is a line
# with the token and the exit code. The command runs only while the file TOKEN.go exists, which is
# checked at its start and at each SIGUSR1.

# Ends every process that has the command's mark. That is a limit on file locks, which Linux does
# not enforce, and which a process inherits even if it leaves its parent, session and variables.
end_command() {
  local -A marked=()
  local count=-1 file pid limits
  # A stopped process starts no other, so the search ends.
  while ((count != ${#marked[@]})); do
    count=${#marked[@]}
    for file in /proc/[0-9]*/limits; do
      pid=${file//[^0-9]/} limits=
      [[ ${marked[$pid]} ]] && continue
      read -r -d '' limits <"$file"
      if [[ $pid == "$command" || $limits == *" $mark "* ]]; then
        marked[$pid]=1
        kill -STOP "$pid"
      fi
    done
  done
  while kill -KILL "${!marked[@]}"; do :; done
}

# Bash exits if it cannot fork, as when background processes have used up a container's share.
start_again() {
  printf '\n%s 126\n' "$token"
  trap - "${ignored[@]}"
  exec -c "$BASH" --norc -c "$BASH_EXECUTION_STRING" bash <&3 >&4
} >&4

exec 3<&0 4>&1 </dev/null &>/dev/null
umask 022
ignored=(HUP INT QUIT ILL TRAP ABRT BUS FPE SEGV USR2 PIPE ALRM TERM XCPU XFSZ VTALRM SYS)
trap '' "${ignored[@]}"
trap 'woken=1' USR1
trap start_again EXIT

while read -r -u 3 token mark; do
  if [[ ! -e /.overt/$token.go ]]; then
    printf '\n%s 137\n' "$token" >&4
    continue
  fi
  # With job control, the command gets a process group of its own, and does not ignore SIGINT.
  set -m
  (
    trap - "${ignored[@]}"
    echo 1000 >/proc/self/oom_score_adj
    IFS= read -r -d '' script <"/.overt/$token"
    exec &>"/.overt/$token.out" 3<&- 4>&-
    ulimit -x "$mark" || exit
    eval "$script"
  ) &
  command=$!
  set +m
  while
    woken=
    wait "$command"
    code=$?
    [[ $woken ]]
  do
    [[ -e /.overt/$token.go ]] || end_command
  done
  printf '\n%s %s\n' "$token" "$code" >&4
done
trap - EXIT
