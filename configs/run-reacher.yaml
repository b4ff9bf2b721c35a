# swm run --config configs/run-reacher.yaml: MuJoCo from pixels
env: swm/Reacher-v1
out: runs/reacher
