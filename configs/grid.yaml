# swm grid --config configs/grid.yaml: two baselines, with and without restyling, on three seeds.
out: runs/grid
base: {env: swm/TwoRoom-v1, episodes: 500, suite: configs/suites/example.yaml}
grid: {model: [lewm, pldm], restyle: [true, false], seed: [0, 1, 2]}
