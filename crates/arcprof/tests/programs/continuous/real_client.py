"""Has Pyroscope's own client send one profile to $URL."""

import os
import time
from pathlib import Path

import pyroscope

pyroscope.configure(
    application_name="api",
    server_address=f"{os.environ['URL']}/prefix",
    tags={"region": "eu"},
    basic_auth_username="user",
    basic_auth_password="password",
    tenant_id="tenant",
    upload_interval=1,
)
while not Path("request-0").exists():
    sum(range(100_000))
    time.sleep(0.002)
pyroscope.shutdown()
