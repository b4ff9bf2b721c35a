"""The ids of the MuJoCo envs."""

from stable_worldmodel.envs.registry import register, register_scene_files, register_suite

_MUJOCO = "stable_worldmodel.envs.mujoco"

register_scene_files(
    (".xml", ".mjcf", ".urdf"), factory=f"{_MUJOCO}.env:MujocoEnv", scene_class=f"{_MUJOCO}.scene:Scene"
)
register_suite(("pointmaze", "antmaze", "fetch", "hand", "adroit", "franka"), f"{_MUJOCO}.robotics:load_robotics")

register("swm/Reacher-v1", f"{_MUJOCO}.reacher:Reacher", "Bring a two-link arm into a goal pose (MuJoCo)")

for _name in ("Hopper", "Walker2d", "HalfCheetah", "Swimmer"):
    _id = f"{_name}-v5"
    register(_id, f"{_MUJOCO}.gymnasium_tasks:Runner", "Gymnasium's MuJoCo task", task=_id)
for _name in (
    "Ant",
    "Humanoid",
    "HumanoidStandup",
    "InvertedPendulum",
    "InvertedDoublePendulum",
    "Reacher",
    "Pusher",
):
    _id = f"{_name}-v5"
    register(_id, f"{_MUJOCO}.gymnasium_tasks:Task", "Gymnasium's MuJoCo task", task=_id)

for _name in (
    *("acrobot", "ball_in_cup", "cartpole", "cheetah", "finger", "hopper"),
    *("humanoid", "manipulator", "pendulum", "quadruped", "reacher", "walker"),
):
    _id = f"swm/{_name.title().replace('_', '')}DMControl-v0"
    register(_id, f"{_MUJOCO}.dmc:DMControl", "DeepMind Control Suite (extra dmc)", domain=_name)
for _name in ("FetchReach", "FetchPush", "FetchSlide", "FetchPickAndPlace"):
    _fetch, _about = f"{_MUJOCO}.robotics:Fetch", "Fetch arm, {} (extra robotics)"
    register(f"{_name}-v4", _fetch, _about.format("as Gymnasium-Robotics has it"), task=f"{_name}-v4")
    for _kind, _how in {"": "sparse reward", "Dense": "dense reward", "Dict": "dict observation"}.items():
        _task = f"{_name}{_kind.removesuffix('Dict')}-v4"
        register(
            f"swm/{_name}{_kind}-v3",
            _fetch,
            _about.format(_how),
            task=_task,
            flat=_kind != "Dict",
            pixels=True,
        )
for _name in ("Open", "UMaze", "Medium", "Large"):
    _id = f"PointMaze_{_name}-v3"
    register(_id, f"{_MUJOCO}.robotics:PointMaze", "A ball in a maze (extra robotics)", task=_id)
register("swm/OGBCube-v0", f"{_MUJOCO}.ogbench:Cube", "An arm moves a cube (extra ogbench)")
register("swm/OGBScene-v0", f"{_MUJOCO}.ogbench:Scene", "Cube, buttons, drawer and window (extra ogbench)")
