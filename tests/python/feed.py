"""feed.py PORT FOLDER: an exchange's feed over TLS, with `server.pem` and `server.key` from that folder.

A client must log in, subscribe and send a keep-alive message. It then gets trades numbered from 0, three to a message.
The first connection is closed, the second is broken, and the third ends in a message that is too long.
"""

import asyncio
import itertools
import json
import ssl
import sys
from http import HTTPStatus

from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

connections = itertools.count()


def admit(socket, request):
    if request.headers.get("X-Api-Key") != "the-key":
        return socket.respond(HTTPStatus.FORBIDDEN, "")
    return None


async def answer(socket):
    async for _ in socket:
        await socket.send("pong")


async def trade(socket, connection):
    await socket.send(json.dumps({"success": True}))
    for first in range(0, 90 if connection < 3 else sys.maxsize, 3):
        trades = [
            {"n": n, "T": 1_741_000_000_000 + 1000 * n, "p": f"{n + 1}.5", "v": "1"} for n in range(first, first + 3)
        ]
        await socket.send(json.dumps({"connection": connection, "data": trades}))
        await asyncio.sleep(0.005)
    if connection == 0:
        await socket.close(reason="maintenance")
    elif connection == 1:
        socket.transport.close()
    else:
        await socket.send("x" * (17 << 20))


async def handle(socket):
    try:
        if [await socket.recv(), await socket.recv()] == ["subscribe", "ping"]:
            await asyncio.gather(answer(socket), trade(socket, next(connections)))
    except ConnectionClosed:
        pass


async def main(port, folder):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{folder}/server.pem", f"{folder}/server.key")
    async with serve(handle, "127.0.0.1", int(port), ssl=tls, process_request=admit) as server:
        print("listening", flush=True)
        await server.serve_forever()


asyncio.run(main(*sys.argv[1:]))
