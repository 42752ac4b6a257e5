#!/usr/bin/env bash
# Usage: gpu.sh [simulated] [--out FOLDER] [STEP...]
# Runs the steps of steps.sh on this machine's GPUs, which should be idle, or on the simulator.
# Prints a report, and leaves it as report.md, beside report.log, in FOLDER or here. It ends within
# 9 minutes, and exits with 1 if a step failed, else with 77 if there is no GPU.
#
# `tests/gpu.sh bundle DIR` copies this file to DIR/gpu.sh.
set -uo pipefail

bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
SKIPPED=77
CLEAN_UP_SECONDS=10
names=() titles=() shares=() results=() details=()

# ---- For steps.sh ----

# step NAME SECONDS TITLE: runs the function step_NAME in a process group of its own, under `set -e`.
# It is sure of these seconds, and also gets what earlier steps left: `seconds` holds the sum.
# Its output goes to the log. What it appends to the file $section stands in the report.
step() {
    names+=("$1") shares+=("$2") titles+=("$3")
}

# Adds to the step's line in the report.
note() {
    printf '%s ' "$*" >>"$notes"
}

skip() {
    note "$*"
    exit "$SKIPPED"
}

fail() {
    note "$*"
    exit 1
}

# ---- Running ----

# within SECONDS COMMAND...: its status, or 124 after killing it and all that it started. It polls,
# since a process that is stuck in a driver cannot be killed, and waiting for it would never end.
within() {
    local end=$((SECONDS + $1)) status=124
    set -m
    (
        set -e
        "${@:2}"
    ) </dev/null 3>&- 4>&- &
    running=$!
    set +m
    while kill -0 "$running" 2>/dev/null && ((SECONDS < end)); do sleep 0.05; done
    if ! kill -0 "$running" 2>/dev/null; then
        wait "$running"
        status=$?
    fi
    stop_running
    return "$status"
}

stop_running() {
    [[ -n ${running:-} ]] || return 0
    disown "$running" 2>/dev/null
    kill -KILL -- "-$running" 2>/dev/null
    running=
}

run_step() {
    local i=$1 name=${names[$1]} start=$SECONDS status
    notes=$work/$name.notes section=$work/$name.md
    : >"$notes"
    within "$seconds" "step_$name" >"$work/$name.log" 2>&1
    status=$?
    details[i]=$(tr '\n|' '  ' <"$notes")
    case $status in
    0) results[i]=passed ;;
    "$SKIPPED") results[i]=skipped ;;
    124) results[i]='**failed**' details[i]+='It ran out of time, and was stopped.' ;;
    *) results[i]='**failed**' details[i]=${details[i]:-"Exit status $status."} ;;
    esac
    echo "$name: ${results[i]//\*/} after $((SECONDS - start)) s" >&2
    { echo "==== $name" && cat "$work/$name.log"; } >>"$report.log"
}

print_report() {
    local i
    if [[ $mode == simulated ]]; then
        printf '%s\n\n' '# SIMULATED: a rehearsal of the GPU report' \
            '**No GPU took part.** It shows that the steps run, says nothing of hardware, and holds no speed.'
    else
        printf '# GPU report\n\n'
    fi
    printf '%s Run on %s.\n\n' "$(<"$bundle/build.txt")" "$(date -u '+%F %R UTC')"
    printf '| step | result | details |\n| --- | --- | --- |\n'
    for i in "${chosen[@]}"; do
        echo "| ${titles[i]} | ${results[i]:-not reached}${results[i]:+$suffix} | ${details[i]:-} |"
    done
    for i in "${chosen[@]}"; do
        [[ -s $work/${names[i]}.md || ${results[i]:-} == *failed* ]] || continue
        printf '\n## %s\n\n' "${titles[i]}$suffix"
        cat "$work/${names[i]}.md" 2>/dev/null
        if [[ ${results[i]:-} == *failed* ]]; then
            printf '\nThe end of its log:\n\n'
            tail -n 20 "$work/${names[i]}.log" | cut -c 1-200 | sed 's/^/    /'
        fi
    done
}

# A signal may arrive while the output goes to a step's log.
end() {
    exec >&3 2>&4
    stop_running
    print_report | tee "$report.md"
    echo "The report is $report.md" >&2
    within "$CLEAN_UP_SECONDS" rm -rf "$work" >/dev/null 2>&1
}

# ---- Main ----

mode=real suffix='' out=. chosen=()
# shellcheck source=tests/gpu/bundle/steps.sh
source "$bundle/steps.sh"

usage() {
    echo "Usage: gpu.sh [simulated] [--out FOLDER] [STEP...], with steps from: ${names[*]}" >&2
    exit 2
}

wanted=" "
while (($#)); do
    case $1 in
    simulated) mode=simulated suffix=' (simulated)' ;;
    --out) if (($# > 1)); then out=$2 && shift; else usage; fi ;;
    *) if [[ " ${names[*]} " == *" $1 "* ]]; then wanted+="$1 "; else usage; fi ;;
    esac
    shift
done

# The first step always runs: it finds what the others need. The time of those left out is passed on.
end_of_steps=$SECONDS reserved=0
for i in "${!names[@]}"; do
    end_of_steps=$((end_of_steps + shares[i]))
    if [[ $i == 0 || $wanted == " " || $wanted == *" ${names[i]} "* ]]; then
        chosen+=("$i") reserved=$((reserved + shares[i]))
    fi
done

mkdir -p "$out" && out=$(cd "$out" && pwd) || exit 2
report=$out/report${suffix:+-simulated}
: >"$report.log" || exit 2
# Not /tmp first, which is often in memory, where no file can be cold.
work=$(mktemp -d "${TMPDIR:-/var/tmp}/maploc-gpu-XXXXXX" 2>/dev/null || mktemp -d -p /tmp) || exit 2
exec 3>&1 4>&2
trap end EXIT
trap 'exit 1' HUP INT TERM
ulimit -c 0
prepare

for i in "${chosen[@]}"; do
    reserved=$((reserved - shares[i]))
    seconds=$((end_of_steps - SECONDS - reserved))
    print_report >"$report.md" # so that there is one even if this script is killed
    run_step "$i"
done
[[ ${results[*]} != *failed* ]] || exit 1
[[ ${results[0]} != skipped ]] || exit "$SKIPPED"
