# swm collect --config configs/collect_planner.yaml: episodes of a trained model
env: swm/TwoRoom-v1
out: data/planner.h5
episodes: 200
seed: 1
policy: stable_worldmodel.planning.WorldModelPolicy
policy_kwargs: {model: models/tworoom}
