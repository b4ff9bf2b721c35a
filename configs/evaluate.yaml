# swm evaluate --config configs/evaluate.yaml
model: models/tworoom
suite: configs/suites/example.yaml
out: runs/mppi
plan: {solver: mppi, num_samples: 64, n_steps: 4, topk: 8, horizon: 5}
