#!/usr/bin/env bash
# Runs random cases of every strategy and function under compute-sanitizer's four tools at once.
# Usage: tests/gpu/sanitize.sh [cases per tool]
set -euo pipefail
# Without the caching allocator every buffer is an allocation of its own, so overruns show.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1

jobs=()
for tool in memcheck racecheck initcheck synccheck; do
  cases=${1:-200}
  if [ $tool = racecheck ]; then
    cases=$(((cases + 3) / 4)) # It is by far the slowest.
  fi
  # Bitmaps of marks are the one place in shared memory that is read while it is written.
  peek=$([ $tool = racecheck ] && echo 0 || echo 1)
  compute-sanitizer --tool $tool --error-exitcode 1 --print-limit 20 --show-backtrace no \
    python "$(dirname "$0")/../support/differential.py" --devices cuda --slices 9000 --cases "$cases" \
    --set peek_at_marks="$peek" 2>&1 |
    sed -u "s/^/$tool: /" &
  jobs+=($!)
done
status=0
for job in "${jobs[@]}"; do
  wait "$job" || status=1
done
exit $status
