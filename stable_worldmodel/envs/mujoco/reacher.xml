<mujoco model="reacher">
  <option timestep="0.025" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <visual>
    <headlight ambient="0.7 0.7 0.7" diffuse="0.3 0.3 0.3" specular="0 0 0"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="flat" rgb1="1 1 1" rgb2="1 1 1" width="4"/>
  </asset>
  <default>
    <!-- Damping outweighs inertia, so an action sets a joint's speed and one frame tells the state. -->
    <joint axis="0 0 1" damping="10"/>
    <geom type="capsule" size="0.11" mass="0.4" rgba="0.15 0.35 0.85 1"/>
    <motor gear="20" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <camera name="top" pos="0 0 6" fovy="22.5"/>
    <body name="upper_arm">
      <joint name="shoulder"/>
      <geom name="upper_arm" fromto="0 0 0 0.5 0 0"/>
      <body name="forearm" pos="0.5 0 0">
        <joint name="elbow" range="-140 140"/>
        <geom name="forearm" fromto="0 0 0 0.5 0 0"/>
        <body name="finger" pos="0.5 0 0">
          <geom name="finger" type="sphere" size="0.16" mass="0.1" rgba="0.9 0.3 0.15 1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="shoulder" joint="shoulder"/>
    <motor name="elbow" joint="elbow"/>
  </actuator>
</mujoco>
