<mujoco>
  <!-- One of each thing that a file can show. Each is a part by its body's name. -->
  <visual><quality offsamples="0"/></visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1=".4 .6 .9" rgb2="0 0 .2" width="32"/>
    <texture name="checker" type="2d" builtin="checker" rgb1=".9 .9 .9" rgb2=".4 .5 .4" width="64" height="64"/>
    <texture name="cube" type="cube" builtin="checker" rgb1="1 .8 0" rgb2=".1 .1 .8" width="32"/>
    <material name="floor" texture="checker" texrepeat="2 2" texuniform="true"/>
    <material name="wrapped" texture="checker" texrepeat="2 1"/>
    <material name="cubed" texture="cube"/>
    <mesh name="wedge" vertex="-.2 -.2 -.2  .2 -.2 -.2  0 .25 -.2  0 0 .3"/>
    <mesh name="ring" builtin="supertorus" params="48 .4 1 1" scale=".17 .17 .17"/>
    <hfield name="hills" nrow="3" ncol="3" size=".25 .25 .25 .05" elevation="0 1 0 .3 .5 1 0 .2 0"/>
  </asset>
  <worldbody>
    <light pos="1 -1 4" dir="-.25 .25 -1"/>
    <camera name="pinhole" pos="0 -2.6 2.2" xyaxes="1 0 0 0 .6 .8"/>
    <camera name="orthographic" pos="0 -2.6 2.2" xyaxes="1 0 0 0 .6 .8" projection="orthographic" fovy="3"/>
    <camera name="calibrated" pos="0 -2.6 2.2" xyaxes="1 0 0 0 .6 .8" resolution="640 480" sensorsize=".004 .003"
            focalpixel="640 560" principalpixel="40 -25"/>
    <camera name="barrel" pos="0 -2.6 2.2" xyaxes="1 0 0 0 .6 .8" distortion="-.3 .1 .01 -.02"/>
    <camera name="fisheye" pos="0 -1 1" xyaxes="1 0 0 0 .6 .8" projection="fisheye" fovy="90" distortion=".05"/>
    <camera name="close" pos="-.05 .3 .12" xyaxes="0 -1 0 .3 0 1" fovy="100"/>
    <camera name="aimed" pos="-2 -2 1.5" mode="targetbody" target="sphere"/>
    <geom name="floor" type="plane" size="0 0 .1" material="floor"/>
    <body name="sphere" pos="-.9 -.6 .25">
      <joint name="drive" type="slide" axis="0 0 1"/><geom size=".2" material="wrapped"/><site name="a" pos="0 0 .2"/>
    </body>
    <body name="capsule" pos="-.3 -.6 .3" euler="20 40 0"><geom type="capsule" size=".1 .2" rgba="1 .3 .3 1"/></body>
    <body name="cylinder" pos=".3 -.6 .25" euler="30 20 0"><geom type="cylinder" size=".15 .15" material="wrapped"/></body>
    <body name="box" pos=".9 -.6 .2" euler="0 0 30"><geom type="box" size=".15 .2 .15" material="cubed"/></body>
    <body name="ellipsoid" pos="-.9 .1 .25" euler="0 30 0"><geom type="ellipsoid" size=".25 .1 .15" rgba="0 .8 .8 1"/></body>
    <body name="wedge" pos="-.3 .1 .25"><geom type="mesh" mesh="wedge" rgba=".9 .5 .1 1"/></body>
    <body name="ring" pos=".3 .1 .25" euler="50 0 0"><geom type="mesh" mesh="ring" rgba=".8 .2 .8 1"/></body>
    <body name="hills" pos=".9 .1 .06"><geom type="hfield" hfield="hills" rgba=".3 .7 .2 1"/></body>
    <body name="glass" pos=".6 -1 .3"><geom type="box" size=".2 .02 .2" rgba="1 0 0 .4"/></body>
    <body name="marker" pos="-.9 .8 .7"><site name="b" type="box" size=".12 .12 .12" rgba="1 1 0 1"/></body>
    <flexcomp name="cloth" type="grid" count="4 4 1" spacing=".15 .15 .15" pos="0 .8 .6" euler="40 0 0" dim="2"
              radius=".01" rgba=".2 .3 1 1"><edge equality="true"/><pin id="0"/></flexcomp>
    <flexcomp name="jelly" type="grid" count="2 2 2" spacing=".3 .3 .3" pos=".9 .8 .5" dim="3" radius=".01"
              rgba="1 .6 .7 1"><edge equality="true"/></flexcomp>
    <flexcomp name="rope" type="grid" count="5 1 1" spacing=".2 .2 .2" pos="0 1 1.1" dim="1" radius=".04"
              rgba="1 1 1 1"><edge equality="true"/></flexcomp>
  </worldbody>
  <tendon><spatial width=".02" rgba="0 0 0 1"><site site="a"/><site site="b"/></spatial></tendon>
  <actuator><motor joint="drive" ctrlrange="-1 1"/></actuator>
</mujoco>
