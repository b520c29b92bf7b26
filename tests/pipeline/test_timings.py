import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from npuflow import Timings


def clocked(*times, **options):
    return Timings(clock=iter(times).__next__, **options)


def test_figures_of_a_label():
    timings = Timings()
    timings.add("a", 4, 100, 1, 2, 3, 10)

    stats = timings.stats("a")

    assert (stats.count, stats.total, stats.mean, stats.max, stats.min) == (6, 120, 20, 100, 1)
    assert stats.trimmed_mean == 4.75  # 2, 3, 4 and 10
    assert (stats.records, stats.top(2)) == ((4, 100, 1, 2, 3, 10), (100, 10))


@pytest.mark.parametrize(("nested", "records"), [(False, (100,)), (True, (20, 100))])
def test_marks_nest_as_a_stack(nested, records):
    timings = clocked(0, 10, 30, 100, nested=nested)

    with timings.span("a"), timings.span("a"):
        pass

    assert timings.stats("a").records == records


def test_end_with_no_start_is_an_error():
    with pytest.raises(ValueError, match="has no start"):
        Timings().end("a")


def test_span_that_raises_is_still_counted():
    timings = clocked(0, 5)

    with pytest.raises(KeyError), timings.span("a"):
        raise KeyError

    assert timings.stats("a").records == (5,)


def test_label_with_no_records_says_so():
    stats = Timings().stats("a")

    assert (str(stats), stats.mean, stats.trimmed_mean) == ("a: no records", None, None)


def test_spans_that_overlap_on_threads_are_not_nested():
    timings, all_open = Timings(), Barrier(4)

    def work(_):
        with timings.span("a"):
            all_open.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))

    assert timings.stats("a").count == 4


def test_timings_of_a_worker_are_merged_and_reported_largest_first():
    ours, theirs = Timings(), Timings()
    ours.add("a", 1_000_000)
    theirs.add("a", 2_000_000)
    theirs.add("b", 9_000_000)

    ours.merge(pickle.loads(pickle.dumps(theirs)))

    assert ours.stats("a").records == (1_000_000, 2_000_000)
    assert ours.report().startswith("b: count 1, total 9.000 ms")
