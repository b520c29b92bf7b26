"""Seeded damage to a result of `msprof op`: each input is read, or refused with its file."""

import random

import polars.selectors as cs
import pytest

from pipeline.errors import ProfileError
from pipeline.problems import PROBLEMS
from stages.model.tables.device import COUNTERS, KERNELS
from tests.support import tables_of
from tests.support.msprof_op import write_launch

CELLS = [
    *(b"", b"NA", b"nan", b"inf", b"-inf", b"-1", b"0", b"1e308", b"1e-320", b"9e15", b"9" * 30),
    *(b'"', b'"a,b"', b"1,5", b"\0", b"\xff\xfe", b"\n", b"x" * 5000, "核".encode(), b"4294967296"),
]


def mutated(text, chance):
    lines = text.split(b"\n")
    row, place = chance.randrange(len(lines)), chance.randrange(len(text) + 1)
    cells = lines[row].split(b",")
    match chance.randrange(8):
        case 0:
            return text[:place]
        case 1:
            return text[:place] + chance.randbytes(chance.randint(1, 4)) + text[place + 1 :]
        case 2:
            lines.insert(chance.randrange(len(lines)), lines[row])
        case 3:
            del lines[row]
        case 4:
            del cells[chance.randrange(len(cells))]
            lines[row] = b",".join(cells)
        case _:
            cells[chance.randrange(len(cells))] = chance.choice(CELLS)
            lines[row] = b",".join(cells)
    return b"\n".join(lines)


def check(folder, seed):
    """Damage one file of the launch in `folder`, and read it."""
    chance = random.Random(seed)
    path = chance.choice(sorted(folder.glob("*.csv")))
    text = path.read_bytes()
    for _ in range(chance.randint(1, 3)):
        text = mutated(text, chance)
    path.write_bytes(text)

    try:
        tables = tables_of(folder, KERNELS, COUNTERS, stages=["load"])
    except ProfileError as error:
        refusal = str(error)
    else:
        kinds = set(tables[PROBLEMS]["kind"]) - {"no_start_times", "unknown_counters"}
        assert (tables[KERNELS]["duration_ns"] > 0).all()
        assert tables[KERNELS].height
        counters = tables[COUNTERS].select(cs.numeric() - cs.by_name("device"))
        assert all((column >= 0).all() for column in counters)
        assert tables[COUNTERS].height or kinds, "the counters were lost in silence"
        return
    assert str(path) in refusal
    assert "please report it" not in refusal


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_result_is_read_or_refused(tmp_path, seed):
    check(write_launch(tmp_path), seed)
