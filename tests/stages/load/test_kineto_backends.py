"""Kineto traces of other devices than NVIDIA's and AMD's, and their quirks."""

import json

import pytest

from pipeline.problems import PROBLEMS
from stages.model.collective_names import group_hash
from stages.model.tables.advice import CHECKS
from stages.model.tables.communication import COLLECTIVES, GROUPS
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import API, HOST_OPS
from tests.support import tables_of
from tests.support.traces import EPOCH_NS, kineto_tables, problems_of, span

MATMUL = "aclnnMm_MatMulCommon_MatMulV2"
ON_NPU = [
    span("ProfilerStep#1", 0, 100, "user_annotation"),
    span(MATMUL, 2, 0, "privateuse1_runtime"),
    span(MATMUL, 2, 20, "kernel", 0, 2, {"type": "KERNEL_AICORE", "streamId": 2}),
    span(
        "hcom_allReduce__123_4_1", 22, 75, "collective_comm", 0, 5, {"commName": "g", "streamId": 5}
    ),
]


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.json"


def test_torch_npus_backend_gives_an_npu_with_its_collectives(trace):
    tables, _ = kineto_tables(trace, ON_NPU)

    assert tables[DEVICES]["platform"].to_list() == ["npu"]
    assert tables[KERNELS].select("op_type", "task_type", "stream", "step").rows() == [
        ("MatMulV2", "AI_CORE", 2, 1),
        ("hcom_allReduce_", "COMMUNICATION", 5, 1),
    ]
    assert tables[COLLECTIVES].select("kind", "group", "sequence").rows() == [
        ("all_reduce", group_hash("g"), 4)
    ]
    assert tables[GROUPS]["name"].to_list() == ["g"]
    assert tables[API].is_empty()


def test_the_advisor_applies_its_npu_rules_to_torch_npus_backend(trace):
    kineto_tables(trace, ON_NPU)

    checks = tables_of(trace, CHECKS)[CHECKS]

    assert dict(checks.select("rule", "status").rows())["ai_cpu"] == "nothing_found"


@pytest.mark.parametrize("backend", ["xpu", "privateuse1"])
@pytest.mark.parametrize("level", ["runtime", "driver"])
def test_launches_of_other_backends_are_tied_to_their_kernels(trace, backend, level):
    ids = {"correlation": 4}
    events = [
        span("launch", 1, 2, f"{backend}_{level}", args=ids),
        span("k", 9, 1, "kernel", args=ids),
    ]

    tables, context = kineto_tables(trace, events)

    assert tables[KERNELS]["launch_ns"].to_list() == [EPOCH_NS + 1000]
    assert tables[API]["level"].to_list() == [level]
    assert problems_of(context) == {}


def test_each_category_that_is_left_out_is_counted_by_name(trace):
    on_host = span("xccl::allreduce", 0, 5, "collective_comm")
    events = [span("aten::mm", 0, 9, "cpu_op"), on_host, on_host, span("x", 0, 1, "overhead")]

    tables, context = kineto_tables(trace, events)

    assert [(p.kind, p.count, p.detail.split(": ")[1]) for p in context.problems.listed()] == [
        ("unknown_events", 2, "collective_comm (2)."),
        ("unused_events", 1, "overhead (1)."),
    ]
    assert tables[COLLECTIVES].is_empty()


@pytest.mark.parametrize(
    ("dims", "shapes"),
    [
        ([[[2, 3], [4]], [], [8, 8]], "2,3|4;;8,8"),
        ([[], [[1], [2]], [[3], []]], ";1|2;3|"),
        ([[[5]]], "5"),
        ([[], []], ";"),
        ([], ""),
    ],
)
def test_a_list_of_tensors_is_one_input(trace, dims, shapes):
    tables, _ = kineto_tables(trace, [span("op", 0, 1, "cpu_op", args={"Input Dims": dims})])

    assert tables[HOST_OPS]["input_shapes"].to_list() == [shapes]


def test_a_key_with_no_value_costs_no_event_and_changes_no_string(trace):
    name = 'k<"a": , b:}>'
    events = [span(name, 0, 1, "kernel", args={"first": "@", "stream": 9, "last": "@"})]
    text = json.dumps({"a": "@", "traceEvents": events, "distributedInfo": {"rank": 3, "b": "@"}})
    trace.write_text(text.replace('"@"', ""))

    tables = tables_of(trace, KERNELS)

    assert tables[KERNELS].select("name", "stream", "rank").rows() == [(name, 9, 3)]
    assert dict(tables[PROBLEMS].select("kind", "count").rows()) == {
        "empty_values": 4,
        "tasks_without_launch": 1,
    }
