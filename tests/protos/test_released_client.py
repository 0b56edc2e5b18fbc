"""The released stubs and client, in a process of their own, against today's server."""

import os
import subprocess
import sys

from tests.server.rig import rig

PROGRAM = """
import sys
import grpc, numpy as np
from sfumato.clients import Client
from sfumato.v1 import sfumato_pb2 as pb, sfumato_pb2_grpc as rpc

assert not hasattr(pb, "Visit")
stub = rpc.SfumatoServiceStub(grpc.insecure_channel(sys.argv[1]))
image = pb.Image(raw=pb.RawImage(width=1, height=1, pixels=bytes([9, 9, 9])))
assert stub.GetServerInfo(pb.GetServerInfoRequest()).backend == "toy"
assert stub.Protect(pb.ProtectRequest(image=image)).result.faces[0].crop.encoded
frames = [pb.ProtectStreamRequest(image=image, frame_id=n) for n in range(3)]
answers = [(answer.frame_id, answer.status) for answer in stub.ProtectStream(iter(frames))]
assert answers == [(n, pb.FRAME_STATUS_OK) for n in range(3)]
with Client(sys.argv[1]) as client:
    assert [a.status for a in client.stream(np.full((2, 8, 8, 3), 9, np.uint8))] == ["ok", "ok"]
"""


def test_the_released_stubs_and_client_talk_to_todays_server(release):
    path = os.pathsep.join(str(release / folder) for folder in ("protos", "clients"))
    with rig() as toy:
        command = [sys.executable, "-c", PROGRAM, toy.address]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True, timeout=60)
