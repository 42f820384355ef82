"""Writes `_wire.py` and `_wire.pyi` from sealstone.proto. It needs grpcio-tools.

The module that protoc itself writes refuses any protobuf older than that protoc, and clashes with a
program's own copy of the .proto. This one holds only descriptors, and loads them into its own pool.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PACKAGE = HERE / "src/sealstone"
PROTOS = HERE.parents[1] / "crates/proto/proto"
PROTO = "sealstone/v1/sealstone.proto"

HEADER = "# Written by clients/python/generate.py. Do not edit.\n"
MODULE = """
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

_FILES = (
{files}
)

_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_FILES).file:
    DESCRIPTOR = _pool.AddSerializedFile(_file.SerializeToString())
for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_factory.GetMessageClass(_message)
for _name, _enum in DESCRIPTOR.enum_types_by_name.items():
    globals()[_name] = EnumTypeWrapper(_enum)
    globals().update((_value.name, _value.number) for _value in _enum.values)
"""


def protoc(flag: str, output: str, written: str) -> bytes:
    """Returns the file `written`, which protoc makes when `flag` names `output`."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}", PROTO]
        subprocess.run([*command, *flag.split(), f"{out}/{output}"], check=True)
        return Path(out, written).read_bytes()


def descriptors() -> bytes:
    """The .proto and its imports. Unlike the stubs, these do not vary with protoc's release."""
    return protoc("--include_imports --descriptor_set_out", "files", "files")


def main() -> None:
    data = descriptors()
    lines = (f"    {data[at : at + 48]!r}" for at in range(0, len(data), 48))
    (PACKAGE / "_wire.py").write_text(HEADER + MODULE.format(files="\n".join(lines)))
    stubs = protoc("--pyi_out", "", PROTO.replace(".proto", "_pb2.pyi"))
    (PACKAGE / "_wire.pyi").write_text(HEADER + stubs.decode())


if __name__ == "__main__":
    main()
