"""The factors that are derived from a model: its physics, its geometry and its appearance."""
