"""A chat's commands and background tasks."""


class Tasks:
    pass
