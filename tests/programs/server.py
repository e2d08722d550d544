"""server.py leaky|healthy: an asyncio server whose requests come in bursts, with idle spells between."""

import asyncio
import sys

sessions = {}


async def handle(number):
    sessions[number] = bytearray(100_000)  # site: session
    await asyncio.sleep(0.002)
    if sys.argv[1] == "healthy":
        del sessions[number]


async def main():
    for burst in range(30):
        await asyncio.gather(*(handle((burst, request)) for request in range(20)))
        await asyncio.sleep(0.6 if burst % 10 == 4 else 0.15)


asyncio.run(main())
