from stable_worldmodel._internal.quiet import quiet

__all__ = ["quiet"]
