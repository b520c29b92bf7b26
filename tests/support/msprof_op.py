"""Writes results of `msprof op`, in its layout."""

SUMMARY = (
    "Op Name,Op Type,Task Duration(us),Block Dim,Mix Block Dim,Device Id,Pid,Current Freq,"
    "Rated Freq,\n"
)
PIPES = (
    "block_id,sub_block_id,aic_time(us),aic_total_cycles,aic_cube_time(us),aic_cube_ratio,"
    "aiv_time(us),aiv_total_cycles,aiv_vec_time(us),aiv_vec_ratio,\n"
)


def write_launch(folder, name="add_0", us=10.5, vec_ratio=0.25, ending="", device=2):
    """A launch of a vector kernel on one block."""
    folder.mkdir(parents=True, exist_ok=True)
    summary = f"{name},vector,{us},1,NA,{device},77,1800,1800,\n"
    block = f"0,vector0,NA,NA,NA,NA,{us},{round(us * 1800)},{us * vec_ratio},{vec_ratio},\n"
    (folder / f"OpBasicInfo{ending}.csv").write_text(SUMMARY + summary)
    (folder / f"PipeUtilization{ending}.csv").write_text(PIPES + block)
    return folder
