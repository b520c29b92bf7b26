"""The sizes of the simulated model, and the ops that feed it and read its loss."""

from dataclasses import replace

from stages.simulate import ops
from stages.simulate.ops import MIB, US, Kind, Op

# These are one rank's share, whatever the tensor parallel size.
TOKENS, HIDDEN, FEED_FORWARD, VOCABULARY = 2048, 8192, 24576, 4096
STATE = (TOKENS, HIDDEN)
STATE_BYTES = TOKENS * HIDDEN * ops.ELEMENT_BYTES
BUCKET_BYTES = 64 * MIB

LOAD_BATCH = ops.host("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 200 * US)
COPY_BATCH = Op(Kind.COPY, ("aten::to", "aten::copy_"), "aclrtMemcpyAsync", device_ns=12 * US)
READ_LOSS = replace(ops.SYNCHRONIZE, framework=("aten::item", "aten::_local_scalar_dense"))
