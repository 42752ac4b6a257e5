# shellcheck shell=bash disable=SC2154
# run_cases COMMAND...: runs a program of cases, as part of a step, and reports on each case.
#
# A case that fails leaves memory taken or a stream blocked, which would fail the later ones. So
# cmocka aborts there, and a new process takes up after it: see pick_cases.c.

ABORTED=134 HUNG=142 # by SIGABRT and SIGALRM

# The names in cmocka's lines of one kind, such as "[  SKIPPED ] name".
cases_marked() {
    sed -n "s/^\[ *$1 *\] \([a-z0-9_]*\)\$/\1/p" "$2" | sort -u
}

# describe_failure STATUS OUTPUT
describe_failure() {
    local how="exit status $1" last
    (($1 != HUNG)) || how=hung
    last=$(sed -n 's/^\[ RUN  *\] //p' "$2" | tail -n 1)
    printf '**Failed** (%s), last in %s:\n\n' "$how" "${last:-the set-up}"
    sed -E '/^\[( RUN| +OK|=+|  PASSED|  SKIPPED)/d' "$2" | tail -n 8 | cut -c 1-200 | awk '{ print "    " $0 }'
    echo
}

run_cases() {
    local all=$work/$name.all one=$work/$name.one begun=0 failed=0 status started skipped
    export CMOCKA_TEST_ABORT=1 GPU_CASE_SECONDS=${GPU_CASE_SECONDS:-25}
    : >"$all"
    while :; do
        status=0
        GPU_CASES_DONE=$begun "$@" 2>&1 | tee "$one" || status=$?
        cat "$one" >>"$all"
        started=$(grep -c '^\[ RUN ' "$one" || true)
        begun=$((begun + started))
        ((status)) || break
        failed=$((failed + 1))
        describe_failure "$status" "$one" >>"$section"
        ((started)) || break
        if ((started > 1 && status == ABORTED)); then
            printf 'It is tried again in a new process, in case an earlier one is the cause.\n\n' >>"$section"
            begun=$((begun - 1))
        fi
    done
    mapfile -t skipped < <(cases_marked SKIPPED "$all")
    note "$(cases_marked OK "$all" | wc -l) of $begun passed, ${#skipped[@]} skipped."
    ((${#skipped[@]} == 0)) || echo "Skipped, for want of a second GPU, of memory or of DLPack: ${skipped[*]}" >>"$section"
    ((begun > 0 && failed == 0))
}
