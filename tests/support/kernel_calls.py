"""Series of kernel calls, as a kernel CSV."""


def jittered(us, count):
    """Durations around a median of `us`, of which a fifth are 2% longer and a fifth 2% shorter."""
    return [round(us * (1, 1.02, 1, 0.98, 1)[call % 5], 3) for call in range(count)]


def write_calls(folder, durations_us, name="add", vec_ratio=0.5):
    """One call every millisecond."""
    header = (
        "Name,Type,Accelerator Core,Start Time(us),Duration(us),Input Shapes,Input Data Types,"
        "aiv_total_cycles,aiv_vec_ratio\n"
    )
    rows = (
        f"{name},{name},AI_VECTOR_CORE,{1000 * (call + 1)}.001,{us},1024,FLOAT,900,{vec_ratio}\n"
        for call, us in enumerate(durations_us)
    )
    folder.mkdir(parents=True)
    (folder / "kernel_details.csv").write_text(header + "".join(rows))
    return folder


def write_loop(folder, calls):
    """Pairs of a name and a duration, one every millisecond and with no shapes."""
    rows = (
        f"{name},{name},AI_VECTOR_CORE,{1000 * (place + 1)}.001,{us}\n"
        for place, (name, us) in enumerate(calls)
    )
    folder.mkdir(parents=True)
    header = "Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
    (folder / "kernel_details.csv").write_text(header + "".join(rows))
    return folder
