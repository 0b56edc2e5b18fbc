"""`make results`: measures each part of docs/results.md, and writes its figures there."""
