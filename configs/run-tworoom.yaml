# swm run --config configs/run-tworoom.yaml: the demo
env: swm/TwoRoom-v1
out: runs/demo
