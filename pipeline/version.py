"""The version of the package, and of what it stores."""

__version__ = "0.2.0"

FORMAT_VERSION = 1
"""Of configs and output folders. A new key, table or column does not raise it, since readers take
those as optional. A change of meaning does, and needs a migration from every earlier format."""
