# wandb sweep trainers/sweep.yaml, then wandb agent SWEEP_ID
program: trainers/sweep.py
method: random
metric: {name: validation_success, goal: maximize}
parameters:
  data: {value: runs/demo/data.h5}
  model: {values: [lewm, pldm]}
  steps: {value: 2000}
  learning_rate: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
