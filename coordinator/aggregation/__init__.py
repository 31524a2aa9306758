"""From updates to the next model: screening, summing, and the one bridge to Flower."""

import os

# Flower reads this when it is first imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
