# swm evaluate --model models/cube --suite configs/suites/cube-groups.yaml --out runs/cube-groups
env: swm/OGBCube-v0
episodes: 200
scenarios:
  - {name: colours, variation_held_out: [floor.color, agent.color, cube.color]}
  - {name: textures, variation_held_out: [floor.texture, agent.texture, cube.texture]}
  - {name: light, variation_values: {light.intensity: 0.5}, variation_held_out: light.color}
  - {name: distractors, variation_values: {distractor.number: 3}, variation_held_out: [distractor.color, distractor.shape]}
  - {name: camera, variation_values: {camera.angle_delta: [10, 0]}}
