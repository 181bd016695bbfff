"""Agent Lightning's server without our routes, started as the gateway is."""

import socket
import sys
from pathlib import Path

import uvicorn
from agentlightning.server.app import create_app

from mmgrpo.rollout.job import Job, take_gateway_key

if __name__ == "__main__":
    job = Job.read(Path(sys.argv[1]))
    temperatures = {"train": {"temperature": job.plan.settings.temperature}, "val": {"temperature": 0}}
    app = create_app({"key": take_gateway_key(), "default_proxy": {"model_name": str(job.model_path), **temperatures}})
    uvicorn.Server(uvicorn.Config(app)).run(sockets=[socket.socket(fileno=int(sys.argv[2]))])
