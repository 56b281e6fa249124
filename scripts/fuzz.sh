#!/usr/bin/env bash
# fuzz.sh FUZZER FOLDER SECONDS [TARGET...] gives each parser that much CPU time, one after another.
# FOLDER keeps each one's corpus, its log, and any input that fails.
set -euo pipefail

fuzzer=$1 folder=$2 seconds=$3
shift 3
[[ $seconds =~ ^[1-9][0-9]*$ ]] || { echo "'$seconds' is not a number of seconds" >&2; exit 2; }
targets=("$@")
(($# > 0)) || read -r -d '' -a targets < <("$fuzzer") || ((${#targets[@]} > 0))

# The targets write a file for each input, which is quickest in memory.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export UBSAN_OPTIONS=print_stacktrace=1

status=0
for target in "${targets[@]}"; do
  corpus=$folder/$target log=$folder/$target.log
  mkdir -p "$corpus"
  if "$fuzzer" "--target=$target" "--scratch=$scratch" "--seeds=$corpus" "--cpu-seconds=$seconds" \
    -max_len=8192 -len_control=100 -mutate_depth=3 -timeout=300 -print_final_stats=1 "-artifact_prefix=$folder/$target-" \
    "$corpus" >"$log" 2>&1; then
    awk -v target="$target" '
      $3 == "cov:" { edges = $4 }
      /^stat::number_of_executed_units/ { runs = $2 }
      /^stat::cpu_seconds/ { seconds = $2 }
      END { printf "%-12s no finding: %d runs, %d edges, %d CPU seconds\n", target, runs, edges, seconds }
    ' "$log"
  else
    status=1
    printf '%-12s FAILED: see %s, and repeat it with\n' "$target" "$log"
    echo "  $fuzzer --target=$target --scratch=$folder/scratch $(sed -n 's/.*Test unit written to //p' "$log")"
  fi
done
exit "$status"
