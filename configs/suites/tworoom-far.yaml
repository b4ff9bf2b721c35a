# swm evaluate --model models/tworoom --suite configs/suites/tworoom-far.yaml --out runs/far
env: swm/TwoRoom-v1
episodes: 200
goal_offset: 100
budget: 150
pairs: across_wall
scenarios:
  - {name: held-out colours, variation_held_out: '*color'}
