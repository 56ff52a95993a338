"""Tests of whether a log followed the protocol, from its runs' summaries alone."""
