"""Starts brokers, drives `ctl perf` against them and reports the figures."""
