import re

import pytest

from pipeline.errors import ProfileError
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from tests.support.traces import EPOCH_NS, problems_of, text_tables, with_epoch

CLEAN = with_epoch(
    "Step Id,Device_id,Model ID,Task ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),"
    "Block Dim,Input Shapes,Input Formats,aicore_time(us),aic_mac_ratio\n"
    '5,4,4294967295,7,矩阵,MatMul,AI_CORE,@10.001\t,1234.5,20,"""4294967295,8;8""",FORMAT_ND;ND,2.5,0.75\n'
    "5,4,4294967295,N/A,hcom_allReduce__586_0_1,hcom_allReduce_,HCCL,@2000.25\t,30,0,N/A,N/A,N/A,N/A\n"
    "5,4,4294967295,9,allReduceAivKernel,hcom_allReduce_,COMMUNICATION,@2001\t,20,8,N/A,N/A,N/A,N/A\n"
)


def load(folder, content, name="kernel_details.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return text_tables(folder)


def separated_by(separator, text):
    return re.sub(r'("""[^"]*"""|FORMAT_ND;ND|\d+\.?\d*\t)|,', cell_or(separator), text)


def cell_or(separator):
    return lambda found: (
        separator if not found[1] else found[1] if found[1][0] == '"' else f'"{found[1]}"'
    )


def test_the_vendors_spellings_become_the_tables_meanings(tmp_path):
    tables, context = load(tmp_path, CLEAN)

    columns = ("task_type", "role", "task_id", "model_id", "block_num", "start_ns", "duration_ns")
    assert tables[KERNELS].select(columns).rows() == [
        ("AI_CORE", "compute", 7, None, 20, EPOCH_NS + 10_001, 1_234_500),
        ("COMMUNICATION", "collective", None, None, None, EPOCH_NS + 2_000_250, 30_000),
        ("COMMUNICATION", "in_collective", 9, None, 8, EPOCH_NS + 2_001_000, 20_000),
    ]
    first = tables[KERNELS].select("device", "step", "input_shapes", "input_formats").row(0)
    assert first == (4, 5, "-1,8;8", "ND;ND")
    counters = tables[COUNTERS].select("kernel_id", "aic_time_ns", "aic_mac_ratio")
    assert counters.rows() == [(0, 2500, 0.75)]
    assert tables[DEVICES]["counter_headers"].to_list() == [["aicore_time(us)", "aic_mac_ratio"]]
    assert problems_of(context) == {}


def test_the_zeros_of_level_0_are_unknown_but_for_a_core_that_did_not_run(tmp_path):
    text = (
        "Op Name,OP Type,Task Start Time(us),Task Duration(us),Block Num,"
        "aiv_time(us),aiv_total_cycles,aicore_time(us),aic_total_cycles\n"
    )

    tables, _ = load(
        tmp_path, text + with_epoch("add,N/A,@1.5,2,0,0.0,229,0.0,0"), "op_summary_1.csv"
    )

    assert tables[KERNELS].select("type_from_name", "block_num", "step").rows() == [
        (True, None, None)
    ]
    assert tables[COUNTERS].select("aiv_time_ns", "aiv_total_cycles", "aic_time_ns").rows() == [
        (None, 229, 0)
    ]


HEADER, ROWS = CLEAN.split("\n", 1)
SAVED = {
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r"),
    "gbk": CLEAN.encode("gbk"),
    "unicode text": separated_by("\t", CLEAN).encode("utf-16"),
    "semicolons": "sep=;\n" + separated_by(";", CLEAN),
    "decimal commas": re.sub(r"(\d)\.(\d)", r"\1,\2", separated_by(";", CLEAN)),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "full-width digits": CLEAN.replace("1234.5", "１２３４.５"),
    "empty cells at the end": CLEAN.replace("N/A\n", "N/A,,\n"),
    "title": "Kernels, Tuesday\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n" + "," * 13 + "\n"),
    "upper case": f"{HEADER.upper()}\n{ROWS}",
    "retyped header": HEADER.replace("_", " ").replace("(us)", " （us）") + f"\n{ROWS}",
    "repeated header": f"{CLEAN}{HEADER}\n",
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_that_a_spreadsheet_saved_gives_the_same_tables(tmp_path, way):
    clean, _ = load(tmp_path, CLEAN)

    saved, context = load(tmp_path, SAVED[way])

    assert saved[KERNELS].equals(clean[KERNELS])
    assert saved[COUNTERS].equals(clean[COUNTERS])
    assert all(one.severity == "note" for one in context.problems.listed())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (re.sub(r"1736[\d.]+\t", "1.73641E+15", CLEAN), r"rounded, as 1.73641E\+15 is"),
        (re.sub(r"\d(\.\d+)?\t", "0", CLEAN + ROWS), "rounded, as 1736408883000010 is"),
        (CLEAN.replace("Duration(us)", "Dauer"), r"has no column 'Duration\(us\)'"),
        ("", "is empty"),
        (CLEAN + "\n" * 400_000, "nearly all of its rows are empty"),
        (HEADER, "has no kernel with a start and a duration"),
        (b"PK\x03\x04", "is a workbook"),
    ],
    ids=["exponent", "15 digits", "column", "empty", "empty rows", "no rows", "workbook"],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(ProfileError, match=f"kernel_details.csv: .*{cause}"):
        load(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (CLEAN[:-22], "csv_cut_off"),
        (CLEAN.replace("\t,20,", "\t,###,"), "unreadable_cells"),
        (CLEAN.replace("\t,1234.5,", "\t,1234,5,"), "ragged_rows"),
    ],
    ids=["cut", "cell", "ragged"],
)
def test_a_lost_row_is_damage(tmp_path, content, kind):
    tables, context = load(tmp_path, content)

    assert len(tables[KERNELS]) == 2
    assert problems_of(context)[kind, "damage"] == 1


@pytest.mark.parametrize(("duration", "cycles"), [("2,5", 2910), ("2.5", 3)])
def test_a_point_is_between_thousands_only_beside_decimal_commas(tmp_path, duration, cycles):
    text = f"Name;Start Time(us);Duration(us);aic_total_cycles\nAdd;@1;{duration};2.910\n"

    tables, _ = load(tmp_path, with_epoch(text))

    assert tables[COUNTERS]["aic_total_cycles"].to_list() == [cycles]


def export(folder, **names):
    for number, (name, file) in enumerate(names.items()):
        text = f"Op Name,Task Start Time(us),Task Duration(us)\n{name},@{number}.5,1\n"
        (folder / f"op_summary_{file}.csv").write_text(with_epoch(text))
    tables, context = text_tables(folder)
    return tables[KERNELS]["name"].to_list(), problems_of(context)


def test_only_the_newest_export_is_read(tmp_path):
    found = export(tmp_path, new="20260102000000", old="20260101000000")

    assert found == (["new"], {("older_exports", "note"): 1})


def test_the_slices_of_the_newest_export_are_joined_whatever_their_stamps(tmp_path):
    old = {f"old{n}": f"slice_{n}_20260101000000" for n in range(3)}

    found = export(tmp_path, a="slice_0_20260102000000", b="slice_1_20260102000007", **old)

    assert found == (["a", "b"], {("older_exports", "note"): 3})


def test_a_missing_slice_is_damage(tmp_path):
    found = export(tmp_path, a="slice_0_20260102000000", c="slice_2_20260102000000")

    assert found == (["a", "c"], {("missing_slices", "damage"): 1})
