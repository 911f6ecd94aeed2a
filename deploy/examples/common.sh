# shellcheck shell=bash
# What the examples and scripts/demo share.
set -euo pipefail

step() { printf '\n== %s\n' "$*"; }
show() { echo "\$ ${*@Q}" | sed -E "s/'([-[:alnum:]_=:,.\/%@+]+)'/\1/g" && "$@"; }
refused() { if show "$@" 2>&1; then echo "That should have been refused." >&2 && exit 1; fi; }

wait_for() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "Gave up waiting for: $*" >&2 && exit 1; }
        sleep 0.1
    done
}

# usage: running COUNT [OPTIONS OF SQUEUE]
running() { [[ $(squeue --noheader --states=running --format=%i "${@:2}" | wc -l) == "$1" ]]; }

# Runs the calling script again, with a temporary cluster that has the slurm.conf beside it.
enter_cluster() {
    local script
    script=$(realpath "$0")
    if [[ -z ${IN_EXAMPLE_CLUSTER:-} ]]; then
        PATH=$PATH:${script%/deploy/examples/*}/target/release
        command -v muster >/dev/null || { echo "muster is not on PATH; run \`make build\` first." >&2 && exit 1; }
        IN_EXAMPLE_CLUSTER=yes exec muster dev run --replicas 1 --conf "${script%/*}/slurm.conf" -- "$script" "$@"
    fi
    cd /
    export SBATCH_OUTPUT=/dev/null
}
