#!/usr/bin/env bash
# Installs lit-text into a new environment, and trains, predicts and reports there with bundled files alone.
# Its dependencies are found in .venv, whose editable copy of lit-text is not.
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
"${pip[@]}" install --no-compile --no-deps "${2:-$(echo dist/*.whl)}"
echo "$root"/.venv/lib/python*/site-packages > "$(echo venv/lib/python*/site-packages)/shared.pth"

venv/bin/lit-text fit --config qna --trainer.max_steps 1 --data.global_batch_size 4 --model.max_new_tokens 4 --run_dir run
test -s run/model/code/inference.py
test -s run/report.html
venv/bin/lit-text predict --config run/config.yaml --data.predict sample:questions --output answers.jsonl
grep --quiet prediction answers.jsonl
venv/bin/lit-text inspect --config recipes/classification-bert-base --config hardware/gpus \
    --data.train sample:classification > inspected.txt
test -s inspected.txt
echo "The installed package works."
