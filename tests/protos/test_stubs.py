import subprocess
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from sfumato.v1 import sfumato_pb2 as pb

PROTOS = Path(__file__).parents[2] / "protos"
STUBS = PROTOS / "sfumato/v1"


def test_the_stubs_are_current(tmp_path):
    flags = f"--proto_path={PROTOS}", f"--descriptor_set_out={tmp_path / 'set'}"
    protoc = sys.executable, "-m", "grpc_tools.protoc"
    subprocess.run([*protoc, *flags, STUBS / "sfumato.proto"], check=True)
    (contract,) = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in contract.message_type:
        for field in message.field:
            field.ClearField("json_name")
    assert contract == FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)


def test_the_stubs_come_from_the_oldest_supported_tools():
    assert "Protobuf Python Version: 4.25." in (STUBS / "sfumato_pb2.py").read_text()
    assert "GRPC_GENERATED_VERSION" not in (STUBS / "sfumato_pb2_grpc.py").read_text()
