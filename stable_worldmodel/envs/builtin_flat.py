"""The ids of the 2-D envs."""

from stable_worldmodel.envs.registry import register

_ENVS = "stable_worldmodel.envs"

register("swm/PushT-v1", f"{_ENVS}.pusht:PushT", "Push a block onto a marker (pymunk)")
register("swm/PushT-Discrete-v1", f"{_ENVS}.pusht:DiscretePushT", "PushT with 16 paces in each of 16 directions")
register("swm/TwoRoom-v1", f"{_ENVS}.two_room:TwoRoom", "Cross a wall through its doors")

for _id in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"):
    _name, _version = _id.split("-")
    register(f"swm/{_name}Control-{_version}", f"{_ENVS}.classic:{_name}", f"Gymnasium's {_id}, with factors")
