from tests.support.engine import toys  # noqa: F401
