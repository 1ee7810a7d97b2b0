"""Arrow batches for a range of steps, from whichever workers answer."""

import os

# gRPC's fork handlers abort some children, and let others read from the parent's sockets. A forked
# child never uses our channels (see relay.py), so it is best left alone. gRPC reads this just once.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
