# swm train --config configs/train.yaml
data: runs/demo/data.h5
out: runs/wider
model: keypoints
model_args: {width: 192, depth: 3, dynamics_steps: 4000}
heads: [proposal, temporal, decoder]
seed: 1
