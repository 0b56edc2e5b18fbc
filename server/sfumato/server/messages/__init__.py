"""Requests to jobs, results to replies, and refusals."""
