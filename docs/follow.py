"""Print a Tyto server's tracks and events as they come: python follow.py [HOST:PORT [LABEL...]]."""

import sys

import grpc
from tyto.v1.fusion_pb2 import WatchRequest
from tyto.v1.fusion_pb2_grpc import FusionStub

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7180"
with grpc.insecure_channel(address) as channel:
    for update in FusionStub(channel).Watch(WatchRequest(labels=sys.argv[2:])):
        for warning in update.warnings:
            print(warning, file=sys.stderr)
        for track in update.tracks:
            where = f"at {track.fix.x_m:.1f}, {track.fix.y_m:.1f}" if track.HasField("fix") else "is gone"
            print(f"track {track.id} {where} {track.label.name}", flush=True)
        for event in update.events:
            where = "is withdrawn" if event.withdrawn else f"at {event.fix.x_m:.1f}, {event.fix.y_m:.1f}"
            print(f"event {event.id} {where} {event.label.name}", flush=True)
