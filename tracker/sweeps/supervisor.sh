# Looks after one run on one host, and needs no connection to Tracker while it does.
#
#   sh supervisor.sh advance PHASE     starts the phase unless it was ever started; prints its state
#
# The phases are prepare, main, rescue and finish. Everything that runs is a task: NAME.sh in this
# folder, in a session and process group of its own. A task leaves NAME.claimed, .pid, .began and
# .exit. A file named `cancel` ends the command early.

here=$(dirname "$0")
cd "$here" || exit 1
. ./settings   # ranks, tracers, timeout_s

now() { date +%s.%N; }   # where date has no %N, Tracker ignores what follows the dot
publish() { echo "$2" >"$1.draft" && mv "$1.draft" "$1"; }
remark() { echo "$*" >>remarks; }
nap() { sleep "$1" 2>/dev/null || sleep 1; }

# --- Tasks

# No `&` here, since a shell makes its background jobs deaf to SIGINT, which tracers need. The
# second setsid finds that it leads a group, and so forks.
detach() {
  if command -v setsid >/dev/null; then
    setsid setsid "$@"
  else
    perl -MPOSIX -e 'exit if fork; setsid; exec @ARGV' "$@"
  fi </dev/null >/dev/null 2>&1
}

# The task claims itself, so that two racing starts run it once.
start() {
  [ -d "$1.claimed" ] || detach sh "$here/supervisor.sh" task "$1"
  for _ in $(counting_to 2000); do
    [ -e "$1.began" ] && return
    nap 0.01
  done
  echo "could not start $1 in $here: the host needs setsid or perl, and free space" >&2
  return 1
}

counting_to() { n=0; while [ $((n += 1)) -le "$1" ]; do echo $n; done; }

task() {
  mkdir "$1.claimed" || exit
  trap : INT TERM HUP   # stay to record how it ended
  echo $$ >"$1.pid"
  publish "$1.began" "$(now)"
  case $1 in
    prepare | main | rescue | finish) sh "$here/supervisor.sh" "$1" ;;
    *.timer) sleep "$timeout_s" ;;
    *) "$(command -v bash || echo sh)" "$here/$1.sh" ;;
  esac
  publish "$1.exit" "$? $(now)"
}

is_running() {
  [ ! -e "$1.exit" ] && [ -e "$1.pid" ] && read -r pid <"$1.pid" && kill -0 "$pid" 2>/dev/null || return
  [ -r "/proc/$pid/stat" ] && read -r _ _ state _ <"/proc/$pid/stat" || return 0
  [ "$state" != Z ]
}

# After a restart of the host, its number may belong to someone else's process.
is_ours() {
  [ -e "$1.pid" ] && read -r pid <"$1.pid" || return
  if [ -d /proc/self ]; then tr '\0' ' ' <"/proc/$pid/cmdline"; else ps -ww -o args= -p "$pid"; fi |
    grep -qF "$here/supervisor.sh"
} 2>/dev/null

# A task that left no status was killed outright.
read_status() {
  status=137
  [ ! -e "$1.exit" ] || read -r status _ <"$1.exit"
}

# The living process groups in the tasks' sessions. mpirun and timeout make groups of their own.
groups_of() {
  leaders=$(for name; do [ ! -e "$name.pid" ] || cat "$name.pid"; done)
  [ -n "$leaders" ] || return 0
  if [ -d /proc/self ]; then
    cat /proc/[0-9]*/stat 2>/dev/null | awk -v leaders=" $(echo $leaders) " '
      { sub(/.*\) /, "") } $1 != "Z" && index(leaders, " " $4 " ") && !seen[$3]++ { print $3 }'
  else
    for leader in $leaders; do ! kill -0 "-$leader" 2>/dev/null || echo "$leader"; done
  fi
}

# signal SIGNAL TENTHS_OF_A_SECOND_TO_WAIT TASK...
signal() {
  which=$1 patience=$2
  shift 2
  for group in $(groups_of "$@"); do kill "-$which" "-$group" 2>/dev/null; done
  for _ in $(counting_to "$patience"); do
    [ -n "$(groups_of "$@")" ] || return 0
    nap 0.1
  done
  return 1
}

end() {
  signal TERM 100 "$@" || signal KILL 50 "$@"
  for name; do rm -f "$name.pid"; done
}

# A number that no process holds any more may be given out again, and must never be signalled.
forget_if_gone() {
  for name; do
    [ -e "$name.pid" ] && read -r pid <"$name.pid" && ! kill -0 "-$pid" 2>/dev/null &&
      [ -z "$(groups_of "$name")" ] && rm -f "$name.pid"
  done
}

# watch STEP TASK... runs the tasks until all succeed or one does not, and writes STEP.result.
watch() {
  step=$1 result='' ticks=0
  shift
  case $step in before | command) cancel=cancel ;; *) cancel=never ;; esac
  if [ -e "$cancel" ]; then result="cancelled 130 $1"; else
    [ -z "$timeout_s" ] || start "$step.timer"
    for each; do start "$each"; done
  fi
  while [ -z "$result" ]; do
    running=
    for each; do
      if is_running "$each"; then running=$each; else
        read_status "$each"
        [ "$status" = 0 ] || result=${result:-"failed $status $each"}
      fi
    done
    forget_if_gone "$@" $tracers
    if [ -n "$result" ]; then :
    elif [ -z "$running" ]; then result="ok 0 $1"
    elif [ -e "$step.timer.exit" ]; then result="timeout 124 $running"
    elif [ -e "$cancel" ]; then result="cancelled 130 $running"
    elif [ $((ticks += 1)) -lt 100 ]; then nap 0.05
    else nap 0.25
    fi
  done
  publish "$step.result" "$result"
  # What a hook leaves running on purpose, such as a server, is the user's to stop.
  case "$step $result" in command* | *" timeout "* | *" cancelled "*) end "$@" ;; esac
  forget_if_gone "$step.timer"
  end "$step.timer"
}

hook() { [ ! -e "$1.sh" ] || [ -e "$1.result" ] || watch "$1" "$1"; }

# --- Phases

prepare() { hook before; }

main() {
  hook before
  if [ ! -e before.result ] || grep -q '^ok' before.result; then
    [ -e cancel ] || start_tracers
    watch command $ranks
    stop_tracers
  fi
  hook stop
}

# For when main itself was killed.
rescue() {
  for each in before stop before.timer command.timer stop.timer $ranks $tracers; do
    is_ours "$each" || rm -f "$each.pid"
  done
  end before before.timer command.timer stop.timer $ranks
  tracers=$(for each in $tracers; do [ ! -e "$each.pid" ] || echo "$each"; done)
  stop_tracers
  hook stop
}

finish() { hook after; }

start_tracers() {
  for each in $tracers; do start "$each"; done
  ! ls tracer*.sh >/dev/null 2>&1 || nap 0.5   # there is no telling when they are ready
  for _ in $(counting_to 400); do
    [ ! -e logs/monitors.csv ] && is_running monitors || break
    nap 0.05
  done
}

stop_tracers() {
  for each in $tracers; do
    is_running "$each" || { read_status "$each"; [ "$status" = 0 ]; } ||
      remark "$each ended early with status $status. See $each.log among the run's files."
  done
  # Tracers expect Ctrl-C: iostat, for one, closes its JSON only then.
  signal INT 50 $tracers || end $tracers
  for each in $tracers; do rm -f "$each.pid"; done
}

# --- For Tracker

advance() {
  start "$1" || exit 1
  if is_running "$1" && is_ours "$1"; then echo "state running"; return; fi
  read_status "$1"
  if [ "$status" = 0 ]; then echo "state ended"; else echo "state lost"; fi
  echo "zone $(date +%z)"
  for file in *.result; do [ ! -e "$file" ] || echo "$file $(cat "$file")"; done
  for each in $ranks; do
    [ ! -e "$each.began" ] || echo "began $(cat "$each.began")"
    [ ! -e "$each.exit" ] || echo "ended $(cut -d ' ' -f 2 "$each.exit")"
  done
  [ ! -e remarks ] || sed 's/^/remark /' remarks
}

"$@" || :
