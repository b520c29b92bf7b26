"""How HCCL identifies a communication group."""


def group_hash(name: str) -> str:
    """The `group` column for the name that a group was made with."""
    high = low = 0
    for character in name:
        high = (29 * high + ord(character)) % 2**32
        low = (131 * low + ord(character)) % 2**32
    return str(high << 32 | low)
