import ast
import re
from string import Formatter

import pytest

from stages.model.messages import messages, say
from stages.model.messages.number_text import bytes_text, time_text
from tests.support import ROOT

AREAS = sorted(path.stem for path in (ROOT / "stages/model/messages").glob("*.toml"))


def fields(template):
    return {(name, spec) for _, name, spec, _ in Formatter().parse(template) if name}


@pytest.mark.parametrize("area", AREAS)
def test_both_languages_have_every_message_with_the_same_fields(area):
    english, chinese = messages(area, "en"), messages(area, "zh")

    assert english
    assert {key: fields(text) for key, text in english.items()} == {
        key: fields(text) for key, text in chinese.items()
    }


@pytest.mark.parametrize("area", AREAS)
def test_no_sentence_is_left_in_the_other_language(area):
    han = re.compile("[\u4e00-\u9fff]")
    sentence = re.compile("[a-z]+ [a-z]+ [a-z]+")

    assert not [key for key, text in messages(area, "en").items() if han.search(text)]
    assert not [
        key
        for key, text in messages(area, "zh").items()
        if sentence.search(text) and not han.search(text)
    ]


def test_a_message_is_found_by_area_and_key():
    assert say("advisor.status.not_checked", "en") == "not checked"
    assert say("advisor.status.not_checked", "zh") == "未检查"


def test_times_and_sizes_take_the_unit_that_suits_them():
    assert [time_text(ns) for ns in (72_800, 12_000_000, 4_500_000_000)] == [
        "72.8 µs",
        "12.00 ms",
        "4.50 s",
    ]
    assert [bytes_text(size) for size in (512, 1536, 3 * 2**29)] == [
        "512 B",
        "1.50 KiB",
        "1.50 GiB",
    ]


def kinds_in_source():
    """The lower-case names in the calls and tuples that hold a problem's kind."""
    for path in (*ROOT.glob("stages/**/*.py"), *ROOT.glob("pipeline/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(func=ast.Attribute(attr="skip"), args=[_, _, kind, _]):
                    pass
                case ast.Call(func=called, args=[_, kind, _, _] | [_, kind, ast.Starred()]) if (
                    re.search(r"\b(note|damage|report)$", ast.unparse(called))
                ):
                    pass
                case ast.For(target=ast.Tuple(elts=[ast.Name("kind"), _, ast.Name("detail")])):
                    kind = ast.Tuple([row.elts[0] for row in node.iter.elts])
                case _:
                    continue
            yield from re.findall(r"'([a-z_]+)[':]", ast.unparse(kind))


def test_the_kinds_of_problem_with_a_title_are_those_that_can_occur():
    assert set(kinds_in_source()) == set(messages("report_problems", "zh"))
