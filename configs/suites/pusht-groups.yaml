# swm evaluate --model models/pusht --suite configs/suites/pusht-groups.yaml --out runs/pusht-groups
env: swm/PushT-v1
episodes: 200
scenarios:
  - {name: colours, variation_held_out: [background.color, goal.color, block.color, agent.color]}
  - {name: textures, variation_held_out: "*.texture"}
  - {name: camera, variation_values: {camera.roll: 10}}
  - {name: sizes and block, variation: [block.scale, block.shape, agent.scale, distractor]}
  - name: all geometry
    variation: [block.scale, block.shape, agent.scale, agent.shape, agent.angle, distractor]
  - name: with physics
    variation: [block.scale, block.shape, agent.scale, agent.shape, agent.angle, distractor, physics]
  - {name: noise, shifts: [{target: observation, mode: gauss, params: {sigma: 12}}]}
