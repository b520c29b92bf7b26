import pytest

from stages.cluster.job_names import job_names

WORKERS = ("/host_11_20260101_ascend_pt", "/host_12_20260101_ascend_pt")


@pytest.mark.parametrize(
    ("prefixes", "endings", "names"),
    [
        (
            ["p/actor_update", "p/agent_loop_rollout_replica_1"],
            WORKERS,
            ["actor_update", "rollout_replica_1"],
        ),
        (["p/1/ref", "p/2/ref"], WORKERS, ["1", "2"]),
        (
            ["prefill", "decode"],
            ("/node0/a_ascend_pt", "/node1/b_ascend_pt"),
            ["prefill", "decode"],
        ),
        (["p/dp0", "p/dp1"], ("_tp0_rank0.json", "_tp1_rank1.json"), ["dp0", "dp1"]),
        (["p/before", "p/after"], ("_rank0.json", "_rank1.json"), ["before", "after"]),
        (["runs/qwen"], WORKERS, ["qwen"]),
        (["p/same", "p/same"], WORKERS, ["#0", "#1"]),
    ],
)
def test_job_is_named_after_what_only_its_profiles_share(prefixes, endings, names):
    paths = {job: [f"/{one}{ending}" for ending in endings] for job, one in enumerate(prefixes)}

    assert list(job_names(paths).values()) == names


def test_sglang_names_the_phase_at_the_end_of_a_file():
    paths = {
        job: [f"/p/1767225600.5-TP-{rank}-{phase}.trace.json.gz" for rank in range(2)]
        for job, phase in enumerate(("EXTEND", "DECODE"))
    }

    assert job_names(paths) == {0: "prefill", 1: "decode"}
