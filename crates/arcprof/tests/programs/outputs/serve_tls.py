"""Runs a command while the current folder is served over HTTPS, at DEBUGINFOD_URLS."""

import http.server
import os
import ssl
import subprocess
import sys
import threading

server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.pem", "server.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
os.environ["DEBUGINFOD_URLS"] = f"https://127.0.0.1:{server.server_port}"
sys.exit(subprocess.call(sys.argv[1:]))
