"""Opening the user's MJCF or URDF file."""

from pathlib import Path

import mujoco

from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel.envs.mujoco.scene import Scene

_SERVO_FREQUENCY = 20.0  # radians a second


def load_model(path: Path) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    """The model before and after compiling."""
    if not path.is_file():
        raise ValueError(f"There is no MJCF file {path}.")
    try:
        with quiet():
            spec = _read(path)
            spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)  # no state holds what sleeps
            return spec, spec.compile()
    except ValueError as error:
        raise ValueError(f"MuJoCo cannot load {path}: {error}") from error


def _read(path: Path) -> mujoco.MjSpec:
    if path.suffix == ".xml" and b"</robot>" not in path.read_bytes():
        return mujoco.MjSpec.from_file(str(path))
    # MuJoCo knows no other suffix for MJCF, and does not find the meshes of ROS packages.
    scene = Scene.read(path)
    spec = mujoco.MjSpec.from_string(scene.xml.decode(), include=dict(scene.files), assets=dict(scene.files))
    if scene.xml.startswith(b"<robot"):
        _add_servos(spec)
    return spec


def _add_servos(spec: mujoco.MjSpec) -> None:
    """URDF has no actuators, so each joint gets a position servo, critically damped and within its effort limit."""
    spec.compiler.fusestatic = False  # or the base would be the world, whose contacts no parent filter removes
    model = spec.compile()
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    driven = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
    for joint in map(model.joint, range(model.njnt)):
        if joint.type[0] in driven:
            servo = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            servo.set_to_position(kp=joint.M0[0] * _SERVO_FREQUENCY**2, dampratio=1)

    # Neighbouring links often overlap by design, and would jam their joint.
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    touching = {tuple(sorted(bodies)) for bodies in model.geom_bodyid[data.contact.geom].tolist()}
    for first, second in sorted(touching):
        spec.add_exclude(bodyname1=model.body(first).name, bodyname2=model.body(second).name)
