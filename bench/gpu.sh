#!/usr/bin/env bash
# Everything that needs a GPU: the tests, the kernel under compute-sanitizer, and the timings.
#
#   bench/gpu.sh smoke [FILE] [--help]    five minutes, the most valuable first; it skips what is not installed
#   bench/gpu.sh [quick|full] [FOLDER]    needs the `test` and `bench` extras and one of the CUDA extras
#
# Every step runs even if one fails.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
if [ "${1:-}" = smoke ]; then
  shift
  PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}" exec "$(command -v python || echo python3)" -m bench.smoke "$@"
fi
cd "$root"
size=${1:-quick}
out=${2:-speed-results}
mkdir -p "$out"

python -c 'from gpumixgb.device import choose; choose("cuda")' || exit

failed=0
step() {
  local name=$1
  shift
  echo "== $name"
  "$@" 2>&1 | tee "$out/$name.log" || failed=1
}

step tests python -m pytest -q -rfEs --require-gpu -m "gpu or real_gpu or cudf"
if command -v compute-sanitizer >/dev/null; then
  step sanitizer compute-sanitizer --error-exitcode 1 python -m pytest -q -m gpu tests/test_matching.py
else
  echo "compute-sanitizer is not installed, so the kernel's memory accesses are not checked."
fi
for part in kernel speed interfaces; do
  step "$part" python -m bench.speed "$part" --size "$size" --out "$out"
done
step scores python -m bench.accuracy speed --device cuda
exit "$failed"
