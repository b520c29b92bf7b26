"""Small jobs to pack or upload, and what a run on them must have in common with one on files."""

import json
import shutil

import npuflow
from pipeline.config.loading import load_config
from pipeline.plan.discovery import discover
from pipeline.problems import Problems
from stages.sources.find import find_profiles
from tests.support import exports
from tests.support.database import leave_log
from tests.support.engine import results

STAGES = [{"parquet": {"tables": ["kernels", "ops", "devices", "settings", "samples"]}}]


def write_traces(folder, ranks=3):
    """`rank<N>/a.pt.trace.json`, the quickest profiles to process."""
    folder.mkdir(parents=True)
    for rank in range(ranks):
        exports.write_kineto_trace(folder / f"rank{rank}")
        path = folder / f"rank{rank}" / "a.pt.trace.json"
        trace = json.loads(path.read_text())
        trace["distributedInfo"]["rank"] = rank
        path.write_text(json.dumps(trace))
    return folder


def write_every_form(folder):
    from stages.simulate import Job, write_job

    write_job(Job(layers=1, steps=1, microbatches=1), folder / "raw")
    exports.write_text_export(folder / "text")
    exports.write_kineto_trace(folder / "kineto")
    exports.write_database_export(folder / "数据库")
    exports.write_database_export(folder / "both")
    for path in (folder / "text" / "ASCEND_PROFILER_OUTPUT").iterdir():
        shutil.copy(path, folder / "both" / "ASCEND_PROFILER_OUTPUT")
    for path in (folder / "数据库").rglob("ascend*.db"):
        leave_log(path, "UPDATE TASK SET endNs = endNs + 1")
    (folder / "cut.pt.trace.json").write_text((folder / "kineto/a.pt.trace.json").read_text()[:-99])
    (folder / "old.7z").write_text("")
    return folder


def run(path, output, **settings):
    return npuflow.run({"stages": STAGES, **settings}, input=path, output=output)


def found(path, problems=None):
    config = load_config({"stages": ["csv"]}, input=path)
    return discover(config, find_profiles, problems or Problems())


def manifest(output):
    return json.loads((output / "manifest.json").read_text())


def reused(output):
    return [one["reused"] for one in manifest(output)["profiles"]]


def described(output, root):
    """All that a run says and writes, with the input's path taken out."""
    said = manifest(output)
    text = json.dumps([said["profiles"], said["problems"]], ensure_ascii=False)
    with_paths = ("tables/problems/", "tables/profile_names/")
    files = {name: raw for name, raw in results(output).items() if not name.startswith(with_paths)}
    return json.loads(text.replace(str(root), "ROOT")), files


def leftovers(*folders):
    patterns = ("scratch*", "npuflow-spill-*")
    return [path for folder in folders for name in patterns for path in folder.rglob(name)]
