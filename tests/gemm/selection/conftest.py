from packages import real_package  # noqa: F401
