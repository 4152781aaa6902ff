"""A proxy that burns 2 ms of CPU a request and keeps 1 MiB a stream, in a child process. It refuses
/v1/messages, and leaves its bodies and its process id in a folder."""

import asyncio
import os
import re
import sys
import time
from pathlib import Path

folder, port, worker = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]


async def forward(head, body, client):
    until = time.process_time() + 0.002
    while time.process_time() < until:
        pass
    kept = b"x" * 2**20
    reader, writer = await asyncio.open_connection("127.0.0.1", int(worker.rsplit(":", 1)[1]))
    writer.write(head + body)
    data = b""
    while not data.endswith(b"0\r\n\r\n"):
        data = await reader.read(65536)
        if not data:
            break
        client.write(data)
    writer.close()
    del kept


async def serve(reader, client):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            with open(folder / "bodies", "ab") as bodies:
                bodies.write(body + b"\n")
            if b"/v1/messages" in head:
                client.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            else:
                await forward(head, body, client)
    except (asyncio.IncompleteReadError, ConnectionError):
        client.close()


async def main():
    (folder / "pid").write_text(str(os.getpid()))
    await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()


if os.fork():
    os.wait()
else:
    asyncio.run(main())
