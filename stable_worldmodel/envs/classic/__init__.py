"""Gymnasium's five classic-control tasks, batch first, with their constants and colours as factors."""

from stable_worldmodel.envs.classic.acrobot import Acrobot
from stable_worldmodel.envs.classic.cart_pole import CartPole
from stable_worldmodel.envs.classic.mountain_car import MountainCar, MountainCarContinuous
from stable_worldmodel.envs.classic.pendulum import Pendulum

__all__ = ["Acrobot", "CartPole", "MountainCar", "MountainCarContinuous", "Pendulum"]
