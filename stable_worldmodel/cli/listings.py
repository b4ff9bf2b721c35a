"""The commands that list what there is."""

from contextlib import closing

from stable_worldmodel import envs as all_envs


def envs() -> None:
    """List the envs. Any other Gymnasium id, and the path of an MJCF file, work too."""
    registered = all_envs.registered()
    width = max(map(len, registered))
    for env_id, registration in registered.items():
        print(f"{env_id:{width}}  {registration.about}")


def fovs(env: str) -> None:
    """List an env's factors of variation, with their training ranges, limits and defaults.

    Args:
        env: an id from `swm envs`, that of any Gymnasium env, or an MJCF file.
    """
    with closing(all_envs.make_batch(all_envs.resolve_typed(env))) as batch:
        space = batch.variation_space
    print(space.to_str() if space.leaves else f"{env} declares no factors.")
