"""The host half: read, check, decode and send to the devices."""
