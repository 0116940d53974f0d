#!/usr/bin/env bash
# Installs lit-text into a clean environment, and trains, exports and reports there with bundled files alone.
# usage: tests/installed.sh PYTHON [REQUIREMENT]   By default the requirement is a wheel built from this checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export WANDB_MODE=offline LIT_TEXT_CACHE="$work/cache"

"$1" -m venv venv
pip=(venv/bin/pip --quiet --disable-pip-version-check)
[ $# -gt 1 ] || "${pip[@]}" wheel --no-deps --wheel-dir dist "$root"
"${pip[@]}" install --no-compile --constraint "$root/constraints.txt" torch==2.13.0
"${pip[@]}" install --no-compile --constraint "$root/constraints.txt" "${2:-$(echo dist/*.whl)}"

venv/bin/lit-text fit --config qna --trainer.max_steps 2 --model.max_new_tokens 4 --run_dir run
test -s run/model/code/inference.py
test -s run/report.html
venv/bin/lit-text inspect --config recipes/classification-bert-base --config hardware/gpus \
    --data.train sample:classification > inspected.txt
test -s inspected.txt
echo "The installed package works."
