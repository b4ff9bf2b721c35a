# swm collect --config configs/collect_noisy_expert.yaml
env: swm/TwoRoom-v1
out: data/noisy_expert.h5
episodes: 1000
variation: all
policy: expert
policy_kwargs: {action_noise: 0.3}
shifts:
  - {target: observation, mode: gauss, params: {sigma: 4, keys: pixels}}
