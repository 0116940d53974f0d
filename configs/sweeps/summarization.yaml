# wandb sweep configs/sweeps/summarization.yaml, then wandb agent ID in the checkout. Put your data in data.train.
program: run.py
command: ["${env}", "${interpreter}", "${program}", fit, --config, summarization, "${args}"]
method: bayes
run_cap: 20
metric: {name: eval_rouge_l, goal: maximize}
parameters:
  data.train: {value: "sample:summarization"}
  model.lr: {distribution: log_uniform_values, min: 3.0e-5, max: 1.0e-3}
  model.warmup_steps: {values: [0, 20, 100]}
  model.label_smoothing: {values: [0.0, 0.1, 0.2]}
  data.global_batch_size: {values: [8, 16]}
