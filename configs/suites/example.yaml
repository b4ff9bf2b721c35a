# swm evaluate --model models/tworoom --suite configs/suites/example.yaml --out runs/example
env: swm/TwoRoom-v1
episodes: 100
seed: 0
goal_offset: 25
budget: 50
scenarios:
  - name: night
    variation_values: {background.color: [0, 0, 0], agent.color: yellow}
  - name: noisy
    shifts: [{target: observation, mode: gauss, params: {sigma: 12}}]
  - name: wall
    sweep: {wall.thickness: [20, 35, 50]}
  - name: fast and blurred
    sweep: {agent.speed: [8, 12], blur.sigma: [1, 2]}
