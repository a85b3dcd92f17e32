"""A FastAPI service with the troubles of a real one."""

import asyncio
import sys
from pathlib import Path

from fastapi import BackgroundTasks, FastAPI, Request

app = FastAPI()
one_at_a_time = asyncio.Lock()
next_free = 0.0


def troubled_app(port, *arguments):
    options = [f"--port={port}", "--log-level=critical", "--backlog=8192", *arguments]
    return [
        sys.executable,
        "-m",
        "uvicorn",
        f"--app-dir={Path(__file__).parent}",
        "troubled:app",
        *options,
    ]


@app.post("/v1/decide")
async def decide(request: Request):
    """Serves 160 requests a second, and drops the work of a caller that has left."""
    global next_free
    await request.body()
    async with one_at_a_time:
        if not await request.is_disconnected():
            now = asyncio.get_running_loop().time()
            next_free = max(next_free, now - 0.02) + 1 / 160
            await asyncio.sleep(next_free - now)


@app.post("/fails-later")
async def fails_later(tasks: BackgroundTasks):
    async def fail():
        await asyncio.sleep(0.2)
        raise RuntimeError("a background task has failed")

    tasks.add_task(fail)


@app.post("/slow")
async def slow(seconds: float):
    await asyncio.sleep(seconds)


@app.post("/port")
async def port(request: Request):
    return request.scope["server"][1]


@app.get("/peer")
async def peer(request: Request):
    forwarded_for = request.headers.get("x-forwarded-for")
    return {
        "host": request.client.host,
        "scheme": request.url.scheme,
        "forwarded_for": forwarded_for,
    }
