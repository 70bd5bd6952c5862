"""What `await request` runs."""

import asyncio
import os
from typing import TypeVar

from ._core import Request

_Rows = TypeVar("_Rows")


async def result_of(request: Request[_Rows]) -> _Rows:
    if not request.ready():
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        # A loop has one reader for each descriptor, and several tasks may await one request.
        descriptor = os.dup(request.fileno())
        try:
            loop.add_reader(descriptor, readable.set)
            await readable.wait()
        finally:
            loop.remove_reader(descriptor)
            os.close(descriptor)
    return request.wait()
