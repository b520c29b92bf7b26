"""The `ENUM_*` tables of the vendor's databases."""

from stages.model import cann_enums
from stages.model.cann_modules import MODULES
from stages.model.marked_ranges import MSTX_EVENTS
from stages.sinks.vendor_formatting import MISSING
from stages.sinks.vendor_layout.vendor_values import INVALID

_UNSET = {255: "RESERVED", 65534: MISSING, 65535: INVALID}
DATA_TYPES = cann_enums.HCCL_DATA_TYPES | _UNSET
LINKS = cann_enums.HCCL_LINKS | _UNSET
TRANSPORTS = cann_enums.HCCL_TRANSPORTS | _UNSET
RDMA_TYPES = cann_enums.RDMA_TYPES | _UNSET

_COPIES = (
    *("host to host", "host to device", "device to host", "device to device", "managed memory"),
    *("addr device to device", "host to device ex", "device to host ex"),
)
_OVERLAP_LANES = ("COMPUTE", "COMMUNICATION", "COMM_NOT_OVERLAP_COMP", "FREE")

ENUMS = {
    "ENUM_API_TYPE": {
        level: name for level, name in cann_enums.LEVELS.items() if level <= cann_enums.ACL_LEVEL
    },
    "ENUM_MODULE": MODULES,
    "ENUM_HCCL_DATA_TYPE": DATA_TYPES,
    "ENUM_HCCL_LINK_TYPE": LINKS,
    "ENUM_HCCL_TRANSPORT_TYPE": TRANSPORTS,
    "ENUM_HCCL_RDMA_TYPE": RDMA_TYPES,
    "ENUM_MSTX_EVENT_TYPE": MSTX_EVENTS,
    "ENUM_MEMCPY_OPERATION": {**dict(enumerate(_COPIES)), 65535: "other"},
    "ENUM_OVERLAP_ANALYSIS_TYPE": {**dict(enumerate(_OVERLAP_LANES)), 65535: "RESERVE"},
}
