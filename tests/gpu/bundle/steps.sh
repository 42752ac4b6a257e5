# shellcheck shell=bash disable=SC2154
# The steps of the bundle. run.sh explains `step`, `note`, `skip`, `fail`, `$section` and `$seconds`.
# Both modes run the same lines: $programs is the bundle's folder real/ or simulated/.
# The seconds may add up to 520, which leaves enough of 9 minutes to clean up.

step machine 25 'The machine'
step cases 80 'The GPU cases'
step shared_cases 70 "The same from libmaploc.so, beside the application's runtime"
step warm 95 'Speed, cache warm'
step cublas 20 'The cuBLAS example'
step torch 55 'Against PyTorch'
step python 20 'The Python package'
step cold 65 'Speed, cache cold'
step sweep 50 'Threads and staging memory'
step sanitizer 40 'Some cases under compute-sanitizer'

# Runs outside any time limit, so it starts no program that could hang.
prepare() {
    programs=$bundle/$mode device=cuda:0
    export MAPLOC_FIXTURES=$bundle/tests/fixtures/made TMPDIR=$work
    export LD_LIBRARY_PATH=$programs:$bundle/lib:$work/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
    unset MAPLOC_SIMULATED_GPUS
    if [[ $mode == simulated ]]; then
        export MAPLOC_SIMULATED_GPUS=1024,1024 CUDA_VISIBLE_DEVICES=
        device=cpu # PyTorch cannot use the simulator
    fi
}

# ---- The machine ----

# Python may need a newer libz or libcrypto than ours, so ours serve only where there are none.
link_spare_libraries() {
    local library known
    known=$(PATH=$PATH:/sbin ldconfig -p 2>/dev/null || true)
    mkdir "$work/lib"
    for library in "$bundle"/spare/*; do
        [[ $known == *"/${library##*/}"* ]] || ln -s "$library" "$work/lib"
    done
}

# The first with PyTorch, else the first at all.
find_python() {
    local module python
    for module in torch json; do
        for python in ${MAPLOC_TORCH_PYTHON:+"$MAPLOC_TORCH_PYTHON"} python3 python; do
            if has_module "$python" "$module"; then echo "$python" && return; fi
        done
    done
}

has_module() {
    "$1" -c "import sys, importlib.util as u; sys.exit(sys.version_info < (3, 10) or not u.find_spec('$2'))"
}

step_machine() {
    link_spare_libraries
    find_python >"$work/python"
    {
        echo "- $(sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo), $(uname -m), $(env -u OMP_NUM_THREADS nproc) CPUs," \
            "$(awk '/^MemTotal/ { printf "%.0f", $2 / 2^20 }' /proc/meminfo) GiB"
        echo "- $(uname -sr), $(getconf GNU_LIBC_VERSION), files on $(df --output=fstype "$work" | tail -n 1)"
    } >>"$section"
    "$programs/maploc" devices >"$work/devices" || fail "Its programs do not start here."
    awk '/^cuda:[0-9]+ +[0-9]/ { $1 = "- " $1 ":"; $3 = $3 " free of"; $5 = $5 ","; print; found = 1 }
         END { exit !found }' "$work/devices" >>"$section" || skip "$(tail -n 1 "$work/devices")"
    : >"$work/has-gpu"
    if [[ $mode == real ]] && command -v nvidia-smi; then
        timeout 10 nvidia-smi --format=csv \
            --query-gpu=driver_version,compute_mode,memory.used,pcie.link.gen.max,pcie.link.width.max |
            sed 's/^/- nvidia-smi: /' >>"$section" || true
    fi
}

need_gpu() {
    [[ -e $work/has-gpu ]] || skip "No GPU was found."
}

# need_python [MODULE...]: sets `python`.
need_python() {
    local module
    python=$(<"$work/python")
    [[ -n $python ]] || skip "There is no Python 3.10 or later: name one in MAPLOC_TORCH_PYTHON."
    for module; do
        has_module "$python" "$module" || skip "$python has no $module: name another in MAPLOC_TORCH_PYTHON."
    done
}

# ---- The cases ----

# shellcheck source=tests/gpu/bundle/cases.sh
source "$bundle/cases.sh"

step_cases() {
    need_gpu
    run_cases "$programs/cases"
}

step_shared_cases() {
    need_gpu
    if [[ $mode == simulated ]]; then
        note "On one GPU, with one simulator in place of the two runtimes."
        export GPU_CASES_ON_ONE_GPU=1
    fi
    run_cases "$programs/shared_cases"
}

# Some cases provoke errors of the runtime, and the library looks at each call's own.
step_sanitizer() {
    local tool
    need_gpu
    tool=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
        skip "There is no compute-sanitizer on PATH or in CUDA_HOME."
    [[ $mode == real ]] || skip "compute-sanitizer watches the real driver, which the simulator never calls."
    tool=("$tool" --tool memcheck --report-api-errors no --error-exitcode 1)
    "${tool[@]}" "$programs/maploc" load "$MAPLOC_FIXTURES/linear.pt" --map-location cuda:0 >"$work/tried" 2>&1 || true
    if grep -i 'not supported' "$work/tried"; then skip "compute-sanitizer does not support this device."; fi
    export GPU_CASES='@(maps_to_one_gpu|cast_down_and_up|bindings_fill_*|a_model_moves_there_and_back)'
    run_cases "${tool[@]}" "$programs/cases"
}

# ---- cuBLAS and PyTorch ----

# cuBLAS is many times the bundle's size. Prints the folder of a toolkit's or of PyTorch's.
find_cublas() {
    local python packages folder
    python=$(<"$work/python")
    packages=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").origin)' || true)
    for folder in "${CUDA_HOME:-/usr/local/cuda}"/lib64 /usr/local/cuda*/lib64 "${packages%/torch/*}"/nvidia/*/lib; do
        if [[ -e $folder/$1 ]]; then echo "$folder" && return; fi
    done
}

step_cublas() {
    local missing folder
    need_gpu
    [[ -x $programs/predict ]] || skip "The bundle was built without cuBLAS's headers."
    # In both modes, so that the search is rehearsed too.
    missing=$(ldd "$bundle/real/predict" | awk '$1 ~ /^libcublas[.]/ && /not found/ { print $1 }')
    if [[ -n $missing ]]; then
        folder=$(find_cublas "$missing")
        [[ -n $folder || $mode == simulated ]] || skip "Neither a toolkit nor PyTorch has $missing here."
        LD_LIBRARY_PATH+=${folder:+:$folder}
    fi
    ldd "$bundle/real/predict"
    "$programs/predict" "$bundle/examples/model/bundled.pt" | tee "$work/predicted"
    grep -q -e '^ *fc.bias .*-> cuda:0' "$work/predicted" || fail "The weights are not on the GPU."
    sed -n 's/^Logits://p' "$work/predicted" | cat - "$bundle/logits.txt" | awk '
        NR == 1 { count = split($0, got) }
        NR == 2 { for (i = 1; i <= NF; i++) right += sprintf("%.6f", (got[i] - $i) ^ 2) ~ /^0[.]00000[01]$/ }
        END { exit !(NR == 2 && count == NF && right == NF) }' || fail "Its logits are not PyTorch's."
    note "Its logits are PyTorch's."
    [[ $mode == real ]] || note "A stand-in did cuBLAS's part."
}

step_torch() {
    local status=0
    need_gpu
    need_python torch numpy
    [[ $mode == real ]] || note "With the CPU as the device, since PyTorch cannot use the simulator."
    "$python" "$bundle/tests/gpu/bundle/against_torch.py" "$programs" "$device" >>"$section" || status=$?
    ((status != 77)) || skip "PyTorch is older than 2.11, or cannot use the GPU."
    return "$status"
}

step_python() {
    local status=0
    need_gpu
    need_python torch
    [[ -e $bundle/real/_core.abi3.so ]] || skip "The bundle was built without Python's headers."
    [[ $mode == real ]] || note "With the CPU as the device, since PyTorch cannot use the simulator."
    cp --recursive "$bundle/src/python" "$work/package"
    cp "$bundle/real/_core.abi3.so" "$work/package/maploc"
    PYTHONPATH=$work/package "$python" "$bundle/tests/gpu/bundle/from_python.py" "$device" >>"$section" || status=$?
    ((status != 77)) || skip "PyTorch cannot use the GPU."
    return "$status"
}

# ---- Speed ----

# Tells the benchmark of less time than there is, so that it ends by itself, with its tables.
bench() {
    local flags=(--rounds 3) status=0
    need_gpu
    need_python
    [[ $mode == real ]] || flags=(--rounds 1 --size 0.002 --simulated)
    "$python" "$bundle/tests/bench/bench.py" "$programs" --folder "$work/bench" \
        --seconds $((seconds - 20)) "${flags[@]}" --rows "$@" >>"$section" || status=$?
    if grep -q '| target |' "$section"; then
        note "Targets: $(count '| yes |$') met, $(count '| \*\*no\*\* |$') missed, $(count '| not [a-z]* |$') without a verdict."
    fi
    return "$status"
}

count() {
    grep -c "$1" "$section" || true
}

step_warm() {
    bench gpu
}

step_cold() {
    bench gpu_cold
}

step_sweep() {
    bench gpu_sweep
}
