#!/usr/bin/env bash
# The batch script of a sweep's run. It needs no connection to Tracker.
#
#   job.sh batch CONTROL                  on the job's first node, in its submission's folder
#   job.sh node CONTROL ATTEMPT FIRST     on each of the others
#
# Each launch leaves its times and results in CONTROL/attemptN, since Slurm forgets a launch when it
# requeues the job. A task is a script in CONTROL, and runs in a process group of its own.

role=$1 control=$2
. "$control/job.settings" || exit 1   # ranks, nodes, tracers, timeout_s, squeue_format
declare -A pids
stopping=

publish() { echo "$2" >"$1.draft" && mv "$1.draft" "$1"; }
nap() { if [ "$SECONDS" -lt 10 ]; then sleep 0.1; else sleep 1; fi; }
# Listing the folder makes NFS look again.
marks() { ls "$attempt" | grep -c "^$1\.[0-9]*$"; }

# --- Tasks

start() {
  (umask 077; sed "s/TRACKER-THIS-NODE/$SLURMD_NODENAME/g; s/TRACKER-FIRST-NODE/$first/g" \
    "$control/$1.sh" >"$1.sh")
  set -m   # also keeps it from being deaf to SIGINT, which tracers need
  bash "$1.sh" </dev/null &
  pids[$1]=$!
  set +m
}

is_running() { kill -0 "${pids[$1]}" 2>/dev/null; }

any_left() {
  for each; do
    [ -z "${pids[$each]}" ] || ! kill -0 -- "-${pids[$each]}" 2>/dev/null || return 0
    unset "pids[$each]"   # its number may be given out again
  done
  return 1
}

# signal SIGNAL TENTHS_OF_A_SECOND_TO_WAIT TASK...
signal() {
  local which=$1 patience=$2 each
  shift 2
  for each; do [ -z "${pids[$each]}" ] || kill "-$which" -- "-${pids[$each]}" 2>/dev/null; done
  while [ $((patience -= 1)) -ge 0 ]; do
    any_left "$@" || return 0
    sleep 0.1
  done
  return 1
}

end() { signal TERM 100 "$@" || signal KILL 50 "$@"; }

# Slurm has sent SIGTERM, and gives the tasks its own time to save a checkpoint. Where it tracks
# only our process group, the signal has not reached them.
let_end() {
  local each
  signal 0 20 "$@" && return
  for each; do [ -z "${pids[$each]}" ] || ! is_running "$each" || signal TERM 0 "$each"; done
  while any_left "$@"; do sleep 0.2; done
}

# watch STEP TASK... runs the tasks until all succeed or one does not, and writes STEP.result.
watch() {
  local step=$1 result='' began=$SECONDS running each status
  shift
  for each; do start "$each"; done
  local -A waiting
  for each; do waiting[$each]=yes; done
  while [ -z "$result" ]; do
    running=
    for each in "${!waiting[@]}"; do
      if is_running "$each"; then running=$each; continue; fi
      wait "${pids[$each]}"
      status=$?
      unset "waiting[$each]"
      any_left "$each"
      [ "$status" = 0 ] || result=${result:-"failed $status $each"}
    done
    if [ "$step" != stop ] && [ -n "$stopping" ]; then result="cancelled 143 $1"
    elif [ -n "$result" ]; then :
    elif [ -z "$running" ]; then result="ok 0 $1"
    elif [ -n "$timeout_s" ] && [ $((SECONDS - began)) -gt "$timeout_s" ]; then
      result="timeout 124 $running"
    elif [ "$step" != stop ] && has_failed; then result="cancelled 130 $running"
    else nap
    fi
  done 2>/dev/null
  publish "$step.result" "$result"
  case "$step $result" in
    stop* | *" ok "* | *" cancelled "*) ;;
    *) read -r _ status _ <<<"$result"; publish "$attempt/failed.$number" "$status" ;;
  esac
  # What a hook leaves running on purpose, such as a server, ends with the job.
  case "$step $result" in
    *" cancelled 143 "*) let_end "$@" ;;
    command* | *" timeout "* | *" cancelled "*) end "$@" ;;
  esac 2>/dev/null
}

hook() { [ ! -e "$control/$1.sh" ] || watch "$1" "$1"; }

# --- Nodes

has_failed() {
  [ "$nodes" -gt 1 ] || { [ -e "$attempt/failed.0" ]; return; }
  if [ -n "$others" ] && ! kill -0 "$others" 2>/dev/null && [ "$(marks done)" -lt "$nodes" ] &&
    [ "$(marks failed)" = 0 ]; then
    publish "$attempt/failed.0" 1
    echo "the job's other nodes were lost. See slurm-$SLURM_JOB_ID.out." >>remarks
  fi
  [ "$(marks failed)" != 0 ]
}

# Waits until every node has come this far, and fails if one never will.
meet() {
  touch "$attempt/$1.$number"
  while [ -z "$stopping" ] && ! has_failed; do
    [ "$(marks "$1")" -lt "$nodes" ] || return 0
    nap
  done
  return 1
}

start_tracers() {
  for each in $tracers; do start "$each"; done
  [ -z "$tracers" ] || sleep 0.5   # there is no telling when they are ready
}

stop_tracers() {
  for each in $tracers; do
    [ -n "$stopping" ] || is_running "$each" || wait "${pids[$each]}" ||
      echo "$each ended early with status $?. See $each.log among the run's files." >>remarks
  done
  # Tracers expect Ctrl-C: iostat, for one, closes its JSON only then.
  signal INT 50 $tracers || end $tracers
} 2>/dev/null

node() {
  local logs=$control/logs/${attempt##*/} used=$((ranks < nodes ? ranks : nodes)) rank
  [ "$number" = 0 ] || logs=$logs/$SLURMD_NODENAME
  mkdir -p "$logs" "$attempt/node$number" && cd "$attempt/node$number" && ln -s "$logs" logs || exit
  echo "$SLURMD_NODENAME" >host
  echo "$SLURM_GPUS_ON_NODE" >gpus
  date +%z >zone
  own=
  for ((rank = 0; rank < ranks; rank++)); do
    [ $((rank * used / ranks)) != "$number" ] || own="$own rank$rank"
  done
  # For sbatch's --signal, with which a job is warned of its time limit.
  trap 'signal USR1 0 $own' USR1
  trap 'signal USR2 0 $own' USR2

  hook before
  if meet prepared; then
    start_tracers
    if meet traced; then
      date +%s >began
      [ -z "$own" ] || watch command $own
      meet done
    fi
    stop_tracers
  fi
  hook stop
}

# --- The job

on_term() {
  stopping=yes
  [ "$number" != 0 ] || [ -e "$attempt/ended" ] || publish "$attempt/ended" "$(date +%s)"
}

record_launch() {
  local restarts=${SLURM_RESTART_COUNT:-0} submitted=''
  [ "$restarts" != 0 ] || submitted=$(cat tried)
  wc -l <"$control/logs/slurm-$SLURM_JOB_ID.out" >"$attempt/earlier_lines"
  publish "$attempt/row" "$SLURM_JOB_ID|RUNNING|$restarts|$submitted|$(date +%s)||\
$SLURM_JOB_PARTITION|$nodes|$SLURM_JOB_NODELIST||"
  # Slurm's own times count the node's prolog too. The job does not wait for them.
  (
    unset "${!SQUEUE_@}"
    row=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --Format="$squeue_format")
    [[ $row != "$SLURM_JOB_ID|RUNNING|$restarts|"* ]] || publish "$attempt/row" "$row"
  ) >/dev/null 2>&1 &
  # If the node dies, this tells until when it ran.
  (while publish "$attempt/alive" "$(date +%s)" && sleep 10; do :; done) >/dev/null 2>&1 &
  heartbeat=$!
}

batch() {
  # Of two jobs that were submitted for one folder, one runs.
  [ -s job ] || { echo "$SLURM_JOB_ID" >"job.$SLURM_JOB_ID"; mv -n "job.$SLURM_JOB_ID" job; }
  [ "$(cat job)" = "$SLURM_JOB_ID" ] || exit 0
  local count=1 status
  while [ -e "$control/attempt$count" ]; do count=$((count + 1)); done
  attempt=$control/attempt$count first=$SLURMD_NODENAME number=0 others=
  mkdir "$attempt" || exit
  trap on_term TERM
  record_launch
  if [ "$nodes" -gt 1 ]; then
    srun --overlap --whole --relative=1 --nodes=$((nodes - 1)) --ntasks=$((nodes - 1)) \
      --ntasks-per-node=1 --cpu-bind=none --mpi=none --kill-on-bad-exit=0 --wait=0 --export=ALL \
      bash "$control/job.sh" node "$control" "$attempt" "$first" </dev/null &
    others=$!
  fi
  node
  while [ -n "$others" ] && kill -0 "$others" 2>/dev/null; do sleep 0.1; done
  kill "$heartbeat" 2>/dev/null
  [ -z "$stopping" ] || exit 143
  status=$(cat "$attempt"/failed.* 2>/dev/null | head -n 1)
  publish "$attempt/ended" "$(date +%s) ${status:-0}"
  exit "${status:-0}"
}

if [ "$role" = batch ]; then batch; fi
attempt=$3 first=$4 number=$((SLURM_PROCID + 1)) others=
trap on_term TERM
node
