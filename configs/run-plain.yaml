# swm run --config configs/run-plain.yaml: the demo without any randomization
out: runs/plain
variation: []
