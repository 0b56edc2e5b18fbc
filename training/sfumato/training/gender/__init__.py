"""Trains the ensemble of Semi-Adversarial Networks."""
