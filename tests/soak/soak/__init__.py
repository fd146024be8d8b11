"""Runs every feature at once against a broker that keeps being killed, and accounts for each message."""
