"""The `mpv` network at its full depth, with no particle seeing another."""

from torch import Tensor, nn

from lightning_uq.networks.gnn import ParticleGNN
from lightning_uq.tasks import MultiParticle, register_task


class WithoutEdges(ParticleGNN):
    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Tensor:
        return super().forward(nodes, edge_index[:, :0], edges[:0])


@register_task
class IsolatedParticles(MultiParticle):
    task = "mpv_isolated"

    def build_network(self) -> nn.Module:
        widths = self.node_channels, self.edge_channels, len(self.classes)
        return WithoutEdges(*widths, self.config.model)
