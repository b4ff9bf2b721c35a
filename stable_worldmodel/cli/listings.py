"""The commands that list what there is."""

from stable_worldmodel.envs import REGISTRY, make_batch


def envs() -> None:
    """List the envs. Any other Gymnasium id, and the path of an MJCF file, work too."""
    width = max(map(len, REGISTRY))
    for env_id, entry in REGISTRY.items():
        print(f"{env_id:{width}}  {entry.about}")


def fovs(env: str) -> None:
    """List an env's factors of variation, with their training ranges, limits and defaults.

    Args:
        env: an id from `swm envs`, or that of any Gymnasium env.
    """
    space = make_batch(env).variation_space
    print(space.to_str() if space.leaves else f"{env} declares no factors.")
