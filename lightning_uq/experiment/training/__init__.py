"""Trains one network with Lightning's Trainer, and stores it for reuse."""
