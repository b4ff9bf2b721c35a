"""PushT: an agent pushes a block onto a marker."""

from stable_worldmodel.envs.pusht.env import PusherPolicy, PushT

__all__ = ["PushT", "PusherPolicy"]
