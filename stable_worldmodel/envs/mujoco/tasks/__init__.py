"""The tasks of Gymnasium, Gymnasium-Robotics, DeepMind Control and OGBench."""
