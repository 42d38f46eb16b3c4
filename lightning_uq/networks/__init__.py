"""The networks, as plain `nn.Module`s that return logits."""
