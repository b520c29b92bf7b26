"""`dpu_track` and `dpu_hccl_info`: the tasks and the sub-tasks that a DPU ran."""

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import chunked_part
from stages.decode.hccl_info import subtask_columns
from stages.decode.record_chunks import Chunk, Columns, RecordFamily
from stages.formats import aicpu_records
from stages.formats.cann_records import DEVICE_BITS
from stages.model.tables.aicpu import DPU_RUNS, DPU_TRANSFERS

TASK_FAMILY = RecordFamily("compact.dpu_track", aicpu_records.DPU_TRACK)
SUBTASK_FAMILY = RecordFamily("additional.dpu_hccl_info", aicpu_records.DPU_SUBTASK)


def decode_dpu(chunk: Chunk, options: Options, context: Context) -> Tables:
    clock = context.once(checked_metadata).host_clock
    records = chunk.read(context)
    starts, ends = records.fields["start"], records.fields["tick"]
    records.skip(starts == 0, "note", "no_time", "records with no time.")
    records.skip_impossible(clock.plausible(starts) & (starts <= ends))
    found = records.columns(*records.fields)
    start_ns = clock.wall_ns(found["start"])
    columns: Columns = {
        **found,
        "start_ns": start_ns,
        "duration_ns": clock.wall_ns(found["tick"]) - start_ns,
    }
    if chunk.family == TASK_FAMILY:
        columns["device"] = found["dpu"] & DEVICE_BITS
        return {DPU_RUNS: records.table(DPU_RUNS, columns), DPU_TRANSFERS: DPU_TRANSFERS.empty()}
    columns |= subtask_columns(found, context)
    return {DPU_RUNS: DPU_RUNS.empty(), DPU_TRANSFERS: records.table(DPU_TRANSFERS, columns)}


PARTS = (chunked_part(decode_dpu, [TASK_FAMILY, SUBTASK_FAMILY], DPU_RUNS, DPU_TRANSFERS),)
