# wandb sweep configs/sweeps/qna.yaml, then wandb agent ID in the checkout. Put your data in data.train.
program: run.py
command: ["${env}", "${interpreter}", "${program}", fit, --config, qna, "${args}"]
method: bayes
run_cap: 20
metric: {name: eval_exact_match, goal: maximize}
parameters:
  data.train: {value: "sample:qna"}
  model.lr: {distribution: log_uniform_values, min: 1.0e-4, max: 3.0e-3}
  model.warmup_steps: {values: [0, 20, 100]}
  model.dropout: {values: [0.0, 0.1, 0.2]}
  data.global_batch_size: {values: [16, 32, 64]}
