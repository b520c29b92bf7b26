import pytest

from pipeline.config.yaml_text import parse_yaml
from pipeline.errors import ConfigError


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[yes, No, ON, off, y, n, ~]", [True, False, True, False, "y", "n", None]),
        ("[010, 008, -3, 1_000, 0x1f, 0o7]", [10, 8, -3, 1000, "0x1f", "0o7"]),
        ("[1:30, 1:30.5, 2026-01-02]", ["1:30", "1:30.5", "2026-01-02"]),
        ("[1e3, 1.0e3, 1.0e+3, .5]", ["1e3", "1.0e3", 1000.0, 0.5]),
        ("%YAML 1.2\n---\n[yes, 010]", [True, 10]),
        ("{ranks:[0, 1], csv:, to: tcp://a:1}", {"ranks": [0, 1], "csv": None, "to": "tcp://a:1"}),
        ("a: &key b\n*key: 1", {"a": "b", "b": 1}),
        ("[&a {x: 1, y: 1}, {<<: *a, y: 2}]", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
        ("{<<: [{x: 1}, {x: 2, y: 2}]}", {"x": 1, "y": 2}),
    ],
)
def test_values_are_read_as_the_first_release_read_them(text, value):
    assert repr(parse_yaml(text, "run.yaml")) == repr(value)  # since 1 == 1.0 == True


def test_repeated_key_is_refused_beside_a_merge_key():
    with pytest.raises(ConfigError, match="the key 'y' is given twice"):
        parse_yaml("{<<: {x: 1}, y: 1, y: 2}", "run.yaml")
