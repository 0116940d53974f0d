# wandb sweep configs/sweeps/mlm.yaml, then wandb agent ID in the checkout. Put your data in data.train.
program: run.py
command: ["${env}", "${interpreter}", "${program}", fit, --config, mlm, "${args}"]
method: bayes
run_cap: 20
metric: {name: eval_loss, goal: minimize}
parameters:
  data.train: {value: "sample:mlm"}
  model.lr: {distribution: log_uniform_values, min: 5.0e-5, max: 3.0e-3}
  model.warmup_steps: {values: [0, 20, 100]}
  model.dropout: {values: [0.0, 0.1]}
  model.optimizer: {values: [adamw, adafactor]}
