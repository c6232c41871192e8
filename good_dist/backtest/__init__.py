"""Backtests: each of a log's last seasons is forecast by a run of its own, and judged on what then sold."""
