"""How programs find, trust and talk to each other."""

import os

# gRPC's own resolver asks only DNS. The system's also knows the names of a home network, such as nas.local.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
