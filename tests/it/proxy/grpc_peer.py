"""A gRPC server and client, from the reference implementation, with bytes for messages.

grpc_peer.py serve           prints its port, and serves until it is killed
grpc_peer.py call ADDRESS    makes calls through ADDRESS, and prints what came of them as JSON
"""

import json
import queue
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc  # type: ignore[import-untyped]

TIMEOUT_SECONDS = 60


def shout(requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
    context.set_trailing_metadata([("x-farewell", "bye")])
    for request in requests:
        yield request.upper()


def fail(_request: bytes, context: Any) -> None:
    context.abort(grpc.StatusCode.NOT_FOUND, "no such order")


def serve() -> None:
    methods = {
        "Shout": grpc.stream_stream_rpc_method_handler(shout),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    }
    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("T", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


def converse(channel: Any) -> dict[str, object]:
    """Sends each message only when the last has been answered, so nothing can be buffered."""
    outbox: queue.Queue[bytes | None] = queue.Queue()
    call = channel.stream_stream("/T/Shout")(iter(outbox.get, None), timeout=TIMEOUT_SECONDS)
    echoed = []
    for message in (b"one", b"two", b"x" * 3_000_000):
        outbox.put(message)
        echoed.append(next(call) == message.upper())
    outbox.put(None)
    return {
        "echoed": echoed,
        "code": call.code().name,
        "headers": dict(call.initial_metadata()),
        "trailers": dict(call.trailing_metadata()),
    }


def failure(channel: Any) -> dict[str, object]:
    call = channel.unary_unary("/T/Fail").future(b"", timeout=TIMEOUT_SECONDS)
    trailers = dict(call.trailing_metadata())
    return {"code": call.code().name, "details": call.details(), "trailers": trailers}


if sys.argv[1] == "serve":
    serve()
else:
    with grpc.insecure_channel(sys.argv[2], [("grpc.enable_http_proxy", 0)]) as gateway:
        print(json.dumps([converse(gateway), failure(gateway), failure(gateway)]))
