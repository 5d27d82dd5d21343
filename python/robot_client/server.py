"""The connection to `awr serve`."""

import asyncio
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from openpi_client import msgpack_numpy
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

CONNECT_SECONDS = 10


class Stop(Exception):
    """Why the arm must not move on."""


class Server:
    """openpi's protocol. Its own client would wait for ever, so this one is ours."""

    def __init__(self, address: str) -> None:
        self.loop, self.thread = asyncio.Runner(), ThreadPoolExecutor(1)
        # Seconds that the last reply took.
        self.latency = 0.0

        async def greet() -> Any:
            # No pings: nothing would answer them while the arm is being calibrated.
            self.socket = await connect(address, compression=None, ping_interval=None, proxy=None)
            return await self.receive()

        try:
            self.metadata = self.within(CONNECT_SECONDS, greet())
        except Stop as cause:
            self.loop.close()
            raise Stop(f"{cause}; is `awr serve` running at {address}?") from None

    async def receive(self) -> Any:
        if isinstance(message := await self.socket.recv(), str):
            raise Stop(f"the server refused the observation: {message}")
        return msgpack_numpy.unpackb(message)

    def within(self, seconds: float, exchange: Any) -> Any:
        try:
            return self.loop.run(asyncio.wait_for(exchange, seconds))
        except TimeoutError:
            raise Stop(f"no reply came within {seconds:g} s") from None
        except (OSError, WebSocketException) as error:
            raise Stop(f"the connection failed: {error}") from None

    def request(self, observation: dict[str, Any], deadline: float) -> Future[np.ndarray]:
        """Returns at once, so that the arm can move while the policy runs."""
        return self.thread.submit(self.chunk, observation, deadline)

    def chunk(self, observation: dict[str, Any], deadline: float) -> np.ndarray:
        async def ask() -> np.ndarray:
            await self.socket.send(msgpack_numpy.packb({k: observation[k] for k in self.metadata["inputs"]}))
            try:
                return np.asarray((await self.receive())["actions"], dtype=float)
            except (KeyError, TypeError, ValueError):
                raise Stop("the reply holds no array of actions") from None

        start = time.monotonic()
        actions = self.within(deadline, ask())
        self.latency = time.monotonic() - start
        if list(actions.shape) != self.metadata["actions"]:
            raise Stop(f"the reply has the shape {list(actions.shape)}, not {self.metadata['actions']}")
        if not np.isfinite(actions).all():
            raise Stop("the reply holds a value that is not finite")
        return actions

    def close(self) -> None:
        self.thread.shutdown()
        # A server that has hung would not answer a polite goodbye.
        self.socket.transport.abort()
        self.loop.close()
