"""Random streams named by what they are for, so that no result depends on the order of play."""

import hashlib
import random


def digest(*parts: object) -> str:
    return hashlib.blake2b("\x1f".join(map(str, parts)).encode(), digest_size=8).hexdigest()


def seed_of(*parts: object) -> int:
    return int(digest(*parts), 16) >> 1


def stream(*parts: object) -> random.Random:
    return random.Random(seed_of(*parts))
