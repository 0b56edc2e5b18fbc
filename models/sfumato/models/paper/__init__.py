"""The networks at the papers' sizes. No weights for them ship."""
