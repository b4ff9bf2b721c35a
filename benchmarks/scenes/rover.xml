<!-- A rover in a walled yard. The camera follows it, so only the yard tells where it is. -->
<mujoco>
  <option timestep="0.005" integrator="implicitfast"/>
  <worldbody>
    <light pos="0 0 4" diffuse=".5 .5 .5" directional="true"/>
    <geom type="plane" size="6 6 .1" rgba=".7 .65 .55 1"/>
    <geom type="box" pos="0 1.05 .08" size="1.1 .05 .08" rgba=".4 .4 .45 1"/>
    <geom type="box" pos="0 -1.05 .08" size="1.1 .05 .08" rgba=".4 .4 .45 1"/>
    <geom type="box" pos="1.05 0 .08" size=".05 1 .08" rgba=".4 .4 .45 1"/>
    <geom type="box" pos="-1.05 0 .08" size=".05 1 .08" rgba=".4 .4 .45 1"/>
    <geom type="cylinder" pos=".35 .3 .15" size=".1 .15" rgba=".2 .55 .25 1"/>
    <geom type="box" pos="-.45 -.3 .1" size=".12 .12 .1" rgba=".6 .3 .2 1"/>
    <body name="rover" pos="0 0 .09">
      <camera mode="trackcom" pos="0 -1.3 2.2" xyaxes="1 0 0 0 .86 .51"/>
      <joint name="east" type="slide" axis="1 0 0" range="-.9 .9" damping="20"/>
      <joint name="north" type="slide" axis="0 1 0" range="-.9 .9" damping="20"/>
      <geom type="cylinder" size=".1 .07" mass="2" rgba=".15 .35 .85 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="east" gear="25" ctrlrange="-1 1"/>
    <motor joint="north" gear="25" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
