# wandb sweep configs/sweeps/extractive-qa.yaml, then wandb agent ID in the checkout. Put your data in data.train.
# `make sweeps` writes this file from the space that `tune` searches.
program: run.py
command: ['${env}', '${interpreter}', '${program}', fit, --config, extractive-qa, '${args}']
method: bayes
run_cap: 20
metric: {name: eval_f1, goal: maximize}
parameters:
  data.train: {value: 'sample:extractive-qa'}
  model.lr: {distribution: log_uniform_values, min: 6.0e-06, max: 0.00015}
  trainer.max_epochs:
    values: [1, 2, 4, 6]
  data.global_batch_size:
    values: [8, 16, 32]
  model.dropout:
    values: [0.0, 0.1, 0.2]
  model.label_smoothing:
    values: [0.0, 0.1]
