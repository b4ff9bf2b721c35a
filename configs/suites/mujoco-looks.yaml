# swm run my_scene.xml --suite configs/suites/mujoco-looks.yaml --out runs/looks   (for any MuJoCo env)
episodes: 50
lenient: true
scenarios:
  - {name: colours, variation_held_out: "*.color"}
  - {name: textures, variation_held_out: "*.texture"}
  - {name: distractors, variation_values: {distractor.number: 3}, variation_held_out: [distractor.color, distractor.shape]}
  - {name: camera, variation_values: {camera.angle_delta: [10, 0]}}
