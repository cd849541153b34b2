"""The class that format-1 exports pickle under this module's path. Do not move or rename it."""


class Edited:
    """A marker in the checkpoints of rankcut 0.1, which cannot be unpickled without it."""
