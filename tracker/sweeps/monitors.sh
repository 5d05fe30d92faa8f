# Samples a Linux host once a second until it is interrupted. It needs no more than sh and awk.
#
#   sh monitors.sh HOST cpu memory disk gpu
#
# It runs in the supervisor's folder, and writes the same rows as monitors.py.

host=$1
shift
wanted=" $* "
export LC_ALL=C

# Partitions and volumes would count their disk's bytes twice.
disks=$(ls /sys/block 2>/dev/null | grep -Ev '^(loop|ram|zram|dm-|md)' | tr '\n' ' ')

read_counters() {
  { sed 's/^/uptime /' /proc/uptime; head -n 1 /proc/stat; cat /proc/meminfo /proc/diskstats; } >"$1"
}

sample_host() {
  read_counters counters.new
  awk -v prefix="$1,$host" -v wanted="$wanted" -v disks=" $disks" '
    function since(name, value,  change) { change = value - last[name]; last[name] = value; return change }
    function row(kind, device, name, value) {
      if (FILENAME == "counters.new" && index(wanted, " " kind " "))
        printf "%s,%s,%s,%.4f\n", prefix, device, name, value
    }
    $1 == "uptime" { seconds = since("uptime", $2) }
    $1 == "cpu" {
      # As for mpstat, busy is all but idle, so waiting for I/O counts.
      ticks = since("ticks", $2 + $3 + $4 + $5 + $6 + $7 + $8 + $9)
      idle = since("idle", $5); iowait = since("iowait", $6)
      if (ticks > 0 && idle >= 0 && idle <= ticks) row("cpu", "cpu", "busy_fraction", 1 - idle / ticks)
      if (ticks > 0 && iowait >= 0) row("cpu", "cpu", "iowait_fraction", iowait / ticks)
    }
    $1 == "MemTotal:" { total = $2 }
    $1 == "MemAvailable:" { row("memory", "memory", "memory_bytes", (total - $2) * 1024) }
    NF >= 14 && index(disks, " " $3 " ") && seconds > 0 {
      row("disk", $3, "read_bytes_per_s", since($3 " read", $6) * 512 / seconds)
      row("disk", $3, "written_bytes_per_s", since($3 " written", $10) * 512 / seconds)
    }' counters.old counters.new
  mv counters.new counters.old
}

sample_gpus() {
  nvidia-smi --query-gpu=index,utilization.gpu,memory.used,power.draw --format=csv,noheader,nounits |
    awk -F ', *' -v prefix="$1,$host" '
      function row(name, reading, scale) {
        if (reading ~ /^[0-9]/) printf "%s,gpu%d,%s,%.4f\n", prefix, $1, name, reading * scale
      }
      $1 ~ /^[0-9]+$/ { row("busy_fraction", $2, 0.01); row("memory_bytes", $3, 1048576); row("power_w", $4, 1) }'
}

gpus=
case $wanted in *" gpu "*)
  gpus=$(sample_gpus now 2>/dev/null)
  [ -n "$gpus" ] || echo "no GPU was found, so none is monitored." >>remarks ;;
esac
read_counters counters.old 2>/dev/null
[ -r /proc/stat ] || echo "there is no /proc, so CPU, memory and disks are not monitored." >>remarks

stopping=
trap 'stopping=yes' INT TERM
echo "sampled_at,host,device,name,value" >logs/monitors.csv
while :; do
  [ -n "$stopping" ] || sleep 1
  last=$stopping
  moment=$(date -u +%Y-%m-%dT%H:%M:%S.%NZ | sed -E 's/(\.[0-9]{3})[0-9]*Z/\1Z/; s/\.[^0-9]*Z/Z/')
  if [ -n "$moment" ]; then
    [ ! -r /proc/stat ] || sample_host "$moment"
    [ -z "$gpus" ] || sample_gpus "$moment"
  fi >>logs/monitors.csv
  [ -z "$last" ] || break
done
