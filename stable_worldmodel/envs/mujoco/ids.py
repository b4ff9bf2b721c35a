"""The ids of the MuJoCo envs. Registering them imports none."""

from stable_worldmodel.envs.registry import register, register_scene_files, register_suite

_MUJOCO = "stable_worldmodel.envs.mujoco"
_TASKS = f"{_MUJOCO}.tasks"
_WITH_MARKER = {"show_target": True, "revision": 1}

register_scene_files(
    (".xml", ".mjcf", ".urdf"),
    factory=f"{_MUJOCO}.env:MujocoEnv",
    scene_class=f"{_MUJOCO}.scene:Scene",
    former_defaults={"revision": 1},
)
register_suite(("pointmaze", "antmaze", "fetch", "hand", "adroit", "franka"), f"{_TASKS}.robotics:load_robotics")
register("swm/Reacher-v1", f"{_MUJOCO}.reacher:Reacher", "Bring a two-link arm into a goal pose (MuJoCo)")


def _register_gymnasium() -> None:
    batched = ("Hopper", "Walker2d", "HalfCheetah", "Swimmer")
    hosted = ("Ant", "Humanoid", "HumanoidStandup", "InvertedPendulum", "InvertedDoublePendulum", "Reacher", "Pusher")
    for name in (*batched, *hosted):
        kind = "Runner" if name in batched else "Task"
        register(f"{name}-v5", f"{_TASKS}.gymnasium:{kind}", "Gymnasium's MuJoCo task", task=f"{name}-v5")


def _register_dm_control() -> None:
    about = "DeepMind Control Suite (extra dmc)"
    domains = ["acrobot", "ball_in_cup", "cartpole", "cheetah", "finger", "hopper"]
    domains += ["humanoid", "manipulator", "pendulum", "quadruped", "walker"]
    for domain in domains:
        name = domain.title().replace("_", "")
        register(f"swm/{name}DMControl-v0", f"{_TASKS}.dmc:DMControl", about, domain=domain)
    register("swm/ReacherDMControl-v0", f"{_TASKS}.dmc:DMReacher", about, former_defaults={"show_target": True})


def _register_fetch(env_id: str, about: str, task: str, flat: bool = False, pixels: bool = False) -> None:
    about = f"Fetch arm, {about} (extra robotics)"
    register(env_id, f"{_TASKS}.fetch:Fetch", about, former_defaults=_WITH_MARKER, task=task, flat=flat, pixels=pixels)


def _register_robotics() -> None:
    for name in ("FetchReach", "FetchPush", "FetchSlide", "FetchPickAndPlace"):
        _register_fetch(f"{name}-v4", "as Gymnasium-Robotics has it", task=f"{name}-v4")
        _register_fetch(f"swm/{name}-v3", "sparse reward", task=f"{name}-v4", flat=True, pixels=True)
        _register_fetch(f"swm/{name}Dense-v3", "dense reward", task=f"{name}Dense-v4", flat=True, pixels=True)
        _register_fetch(f"swm/{name}Dict-v3", "dict observation", task=f"{name}-v4", flat=False, pixels=True)
    for size in ("Open", "UMaze", "Medium", "Large"):
        env_id = f"PointMaze_{size}-v3"
        about = "A ball in a maze (extra robotics)"
        register(env_id, f"{_TASKS}.point_maze:PointMaze", about, former_defaults=_WITH_MARKER, task=env_id)


def _register_ogbench() -> None:
    for name, task, about in (
        ("Cube", "Cube", "An arm moves a cube"),
        ("Scene", "CubeScene", "Cube, buttons, drawer and window"),
    ):
        factory = f"{_TASKS}.manipulation:{task}"
        register(f"swm/OGB{name}-v0", factory, f"{about} (extra ogbench)", former_defaults={"revision": 1})
    register("swm/OGBPointMaze-v0", f"{_TASKS}.locomaze:PointLocomaze", "A ball in OGBench's mazes (extra ogbench)")
    register("swm/OGBAntMaze-v0", f"{_TASKS}.locomaze:AntLocomaze", "An ant in OGBench's mazes (extra ogbench)")


_register_gymnasium()
_register_dm_control()
_register_robotics()
_register_ogbench()
