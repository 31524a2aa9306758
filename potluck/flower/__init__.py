"""What runs beside a Flower app in its sandbox, on the coordinator and on a device."""
