#!/usr/bin/env bash
# On a machine with a GPU: the kernel tests, compute-sanitizer, and the GPU benchmarks.
# Usage: bench/gpu.sh [FOLDER] [tests|memcheck|racecheck|bench]...   The table is FOLDER/table.txt.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-gpu-results}
steps=${*:2}
mkdir -p "$out"

# The package need not be installed, and GSVM_WHEELS can supply what an offline machine lacks.
if ! python -c "import gsvm_gpu.kernels" 2>/dev/null; then
    ln -s ../kernels gsvm_gpu/kernels
    trap 'rm gsvm_gpu/kernels' EXIT
fi
if [ -n "${GSVM_WHEELS:-}" ]; then
    site=$(mktemp -d)
    python -m pip install -q --no-index --no-deps --target "$site" "$GSVM_WHEELS"/*.whl || exit
    export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}
fi
python -m gsvm_gpu doctor --device cuda 2>&1 | tee "$out/table.txt" || exit

failed=0
step() {
    local name=$1
    shift
    "$@" >"$out/$name.log" 2>&1 || failed=1
    grep -aE ' \| |a second|its floor|^(FAILED|ERROR) |SUMMARY|[0-9]+ (passed|failed)' "$out/$name.log" |
        sed "s/^/$name: /" | tee -a "$out/table.txt"
}

kernel_tests=(python -m pytest -q -m kernels --ignore tests/backends/test_compile.py)
for wanted in ${steps:-tests memcheck racecheck bench}; do
    case $wanted in
    tests) step tests "${kernel_tests[@]}" -n auto ;;
    memcheck | racecheck)
        # Without CuPy's pool, an overrun cannot hide in a neighbouring array.
        GSVM_NO_POOL=1 step "$wanted" compute-sanitizer --tool "$wanted" --error-exitcode 1 \
            --target-processes all "${kernel_tests[@]}" -n auto
        ;;
    bench) step bench python -m pytest -q bench -k gpu --threads "$(nproc)" --benchmark-quiet ;;
    *) echo "No step is called $wanted." >&2 && exit 2 ;;
    esac
done
exit $failed
