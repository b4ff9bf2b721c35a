<!-- A turning tower with a jointed boom, under position servos, seen at a slant. -->
<mujoco>
  <option timestep="0.005" integrator="implicitfast"/>
  <worldbody>
    <light pos="0 -1 3" dir="0 .3 -1" diffuse=".6 .6 .6"/>
    <camera pos="0 -1.35 1.15" xyaxes="1 0 0 0 .55 .83"/>
    <geom type="plane" size="3 3 .1" rgba=".55 .6 .55 1"/>
    <body name="tower" pos="0 0 .02">
      <joint name="slew" axis="0 0 1" range="-150 150" damping="3"/>
      <geom type="cylinder" fromto="0 0 0 0 0 .25" size=".06" rgba=".9 .7 .1 1"/>
      <body name="boom" pos="0 0 .3">
        <joint name="luff" axis="0 1 0" range="-60 10" damping="3"/>
        <geom type="capsule" fromto="0 0 0 .32 0 0" size=".04" rgba=".9 .7 .1 1"/>
        <body name="jib" pos=".32 0 0">
          <joint name="fold" axis="0 1 0" range="-20 80" damping="2"/>
          <geom type="capsule" fromto="0 0 0 .2 0 0" size=".035" rgba=".3 .3 .35 1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="slew" kp="15" ctrlrange="-2.6 2.6"/>
    <position joint="luff" kp="40" ctrlrange="-1.05 .17"/>
    <position joint="fold" kp="15" ctrlrange="-.35 1.4"/>
  </actuator>
</mujoco>
