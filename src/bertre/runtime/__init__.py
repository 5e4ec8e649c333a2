"""Devices, process groups and process tuning."""
