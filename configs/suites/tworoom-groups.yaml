# swm evaluate --model models/tworoom --suite configs/suites/tworoom-groups.yaml --out runs/tworoom-groups
env: swm/TwoRoom-v1
episodes: 200
lenient: true
scenarios:
  - {name: colours, variation_held_out: [background.color, wall.color, wall.border_color, agent.color, door.color]}
  - {name: textures, variation_held_out: "*.texture"}
  - {name: distractors, variation_values: {distractor.number: 3}, variation_held_out: [distractor.color, distractor.shape]}
  - {name: camera, variation_values: {camera.roll: 10}}
  - {name: geometry, variation: [wall.axis, wall.thickness, door.number, door.size, door.position, agent.radius]}
  - {name: physics, variation: agent.speed}
  - {name: noise, shifts: [{target: observation, mode: gauss, params: {sigma: 12}}]}
