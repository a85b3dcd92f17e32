"""A grpcio server of plain bytes, and a client that waits. Usage: grpc_peer.py PORT [OPTION...]

`/T/Port` answers with the server's port, `/T/Sleep` after the seconds that it is sent, and
`/T/Open` with the number of open calls of `/T/Watch`. With the option `watch`, it is a client
that opens one of those.
"""

import asyncio
import signal
import sys

import grpc


async def serve(port, options):
    watching = set()

    async def own_port(request, context):
        return port.encode()

    async def sleep(request, context):
        await asyncio.sleep(float(request))
        return request

    async def count_open(request, context):
        return b"%d" % len(watching)

    async def watch(request, context):
        watching.add(token := object())
        try:
            await asyncio.sleep(float(request))
            yield b"first"
            await asyncio.Future()
        finally:
            watching.remove(token)

    unary = {"Port": own_port, "Sleep": sleep, "Open": count_open}
    methods = {name: grpc.unary_unary_rpc_method_handler(it) for name, it in unary.items()}
    methods["Watch"] = grpc.unary_stream_rpc_method_handler(watch)
    options = [(name, int(value)) for name, value in (option.split("=") for option in options)]
    handlers = [grpc.method_handlers_generic_handler("T", methods)]
    server = grpc.aio.server(handlers=handlers, options=options)
    server.add_insecure_port(f"127.0.0.1:{port}")
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await server.start()
    await stop.wait()
    await server.stop(1)


if __name__ == "__main__":
    port, *options = sys.argv[1:]
    if options == ["watch"]:
        list(grpc.insecure_channel(f"127.0.0.1:{port}").unary_stream("/T/Watch")(b"0"))
    else:
        asyncio.run(serve(port, options))
