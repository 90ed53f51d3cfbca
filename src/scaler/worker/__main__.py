"""`python -m scaler.worker serve SOCKET [MODULE]`, or `rank ORDER EVENTS` for plain spawning."""

import json
import sys

from scaler.serial import revive
from scaler.worker import rank, server

if sys.argv[1] == "serve":
    server.serve(int(sys.argv[2]), preload=sys.argv[3:])
else:
    rank.carry_out(revive(rank.Order, json.loads(sys.argv[2])), int(sys.argv[3]))
