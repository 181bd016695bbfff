"""Agent Lightning's server, on a socket that the supervisor bound: python -m ... JOB_FILE SOCKET_FD."""

import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import structlog
import uvicorn
from agentlightning.server.app import create_app
from fastapi import FastAPI

from mmgrpo.rollout.job import Job, take_gateway_key


def create_gateway(job: Job, key: str) -> FastAPI:
    settings = job.plan.settings
    proxy = {
        "model_name": str(job.model_path),
        # The gateway overwrites every request's temperature, and the actor must score with the same one.
        "train": {"temperature": settings.temperature},
        "val": {"temperature": 0},
    }
    app: FastAPI = create_app({"key": key, "default_proxy": proxy})
    stock_lifespan = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # The stock client caps all replicas together at 100 requests, and would use the host's HTTP proxy.
        client = httpx.AsyncClient(
            timeout=settings.rollout_timeout_seconds,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,
        )
        async with stock_lifespan(app), client:
            app.state.http_client = client
            yield

    app.router.lifespan_context = lifespan
    return app


def main(job_file: str, socket_fd: str) -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.INFO))
    app = create_gateway(Job.read(Path(job_file)), take_gateway_key())
    config = uvicorn.Config(app, access_log=False, timeout_keep_alive=3600)
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(socket_fd))])


if __name__ == "__main__":
    main(*sys.argv[1:])
