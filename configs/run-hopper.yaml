# swm run --config configs/run-hopper.yaml: MuJoCo from state vectors, planning for reward
env: Hopper-v5
out: runs/hopper
