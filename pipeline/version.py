"""The version of the package, and of what it stores."""

__version__ = "0.1.0"

FORMAT_VERSION = 1
"""Of configs and output folders. Raising it needs a migration from every earlier one."""
