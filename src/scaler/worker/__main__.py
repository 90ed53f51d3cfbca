"""`python -m scaler.worker serve SOCKET MODULES [LIBRARY...]`, or `rank ORDER EVENTS` to spawn."""

import sys

from scaler.worker import rank, server

if sys.argv[1] == "serve":
    server.serve(int(sys.argv[2]), sys.argv[3].split(","), sys.argv[4:])
else:
    rank.carry_out(rank.Order.read(int(sys.argv[2])), int(sys.argv[3]))
