"""Print a Tyto server's tracks and events as they come: python follow.py [HOST:PORT|NAME.tyto [LABEL...]]."""

import sys
import time
import tomllib
from pathlib import Path

import grpc
from tyto.v1.fusion_pb2 import Update, WatchRequest
from tyto.v1.fusion_pb2_grpc import FusionStub

server = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7180"
if server.endswith(".tyto"):
    enrolment = tomllib.loads(Path(server).read_text())
    pems = (enrolment[key].encode() for key in ("authority", "key", "certificate"))
    credentials = grpc.ssl_channel_credentials(*pems)
    channel = grpc.secure_channel(enrolment["server"], credentials, [("grpc.ssl_target_name_override", "tyto-server")])
else:
    channel = grpc.insecure_channel(server)


def show(update: Update) -> None:
    for warning in update.warnings:
        print(warning, file=sys.stderr)
    for track in update.tracks:
        where = f"at {track.fix.x_m:.1f}, {track.fix.y_m:.1f}" if track.HasField("fix") else "is gone"
        print(f"track {track.id} {where} {track.label.name}", flush=True)
    for event in update.events:
        where = "is withdrawn" if event.withdrawn else f"at {event.fix.x_m:.1f}, {event.fix.y_m:.1f}"
        print(f"event {event.id} {where} {event.label.name}", flush=True)


request = WatchRequest(labels=sys.argv[2:])
while True:
    try:
        for update in FusionStub(channel).Watch(request):
            show(update)
            # After an outage, the cursor brings the events that were missed.
            request.resume.CopyFrom(update.cursor)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            sys.exit(error.details())
        print(f"no link, so trying again: {error.details()}", file=sys.stderr)
    time.sleep(2)
