"""The parts of CANN that reserve device memory, by the number in their records."""

_FIRST = "SLOG IDEDD SCC HCCL FMK CCU DVPP RUNTIME CCE HDC DRV NET"
_FROM_22 = (
    "DEVMM KERNEL LIBMEDIA CCECPU - ROS HCCP ROCE TEFUSION PROFILING DP APP TS TSDUMP AICPU LP "
    "TDT FE MD MB ME IMU IMP GE - CAMERA ASCENDCL TEEOS ISP SIS HSM DSS PROCMGR BBOX AIVECTOR TBE "
    "FV - TUNE HSS FFTS OP UDF HICAID TSYNC AUDIO TPRT ASCENDCKERNEL ASYS ATRACE RTC SYSMONITOR "
    "AMP ADETECT MBUFF CUSTOM"
)
MODULES = {
    number: name
    for number, name in (*enumerate(_FIRST.split()), *enumerate(_FROM_22.split(), 22))
    if name != "-"
}
"""A module that is not here is named by its number."""
