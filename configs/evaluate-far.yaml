# swm evaluate --config configs/evaluate-far.yaml: goals 100 steps away, across the wall
model: models/tworoom
suite: configs/suites/tworoom-far.yaml
out: runs/far
