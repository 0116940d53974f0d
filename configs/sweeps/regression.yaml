# wandb sweep configs/sweeps/regression.yaml, then wandb agent ID in the checkout. Put your data in data.train.
# `make sweeps` writes this file from the space that `tune` searches.
program: run.py
command: ['${env}', '${interpreter}', '${program}', fit, --config, regression, '${args}']
method: bayes
run_cap: 20
metric: {name: eval_rmse, goal: minimize}
parameters:
  data.train: {value: 'sample:regression'}
  model.lr: {distribution: log_uniform_values, min: 1.0e-05, max: 0.00025}
  trainer.max_epochs:
    values: [2, 4, 8, 12]
  data.global_batch_size:
    values: [8, 16, 32]
  model.dropout:
    values: [0.0, 0.1, 0.2]
