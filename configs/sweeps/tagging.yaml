# wandb sweep configs/sweeps/tagging.yaml, then wandb agent ID in the checkout. Put your data in data.train.
program: run.py
command: ["${env}", "${interpreter}", "${program}", fit, --config, tagging, "${args}"]
method: bayes
run_cap: 20
metric: {name: eval_f1, goal: maximize}
parameters:
  data.train: {value: "sample:tagging"}
  model.lr: {distribution: log_uniform_values, min: 1.0e-5, max: 2.0e-4}
  model.warmup_steps: {values: [0, 20, 100]}
  data.global_batch_size: {values: [16, 32, 64]}
  trainer.max_epochs: {values: [3, 4, 6]}
