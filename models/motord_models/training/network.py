"""The CNN in PyTorch: seven convolutions, each with GELU, then a linear layer."""

import torch
from torch import Tensor, nn


class SpectralCnn(nn.Module):
    """Maps `rows` spectra of `bins` points, followed by `scalars` values, to a logit per class."""

    def __init__(
        self,
        classes: int,
        rows: int,
        bins: int,
        scalars: int,
        noise: tuple[float, float] | None = None,
    ) -> None:
        """`noise` is the standard deviation of training noise, for (the spectra, the scalars)."""
        super().__init__()
        self._rows, self._bins, self._noise = rows, bins, noise
        self.spectra = _build_convolutions(
            (rows, 16, 4, 2), (16, 24, 4, 2), (24, 32, 4, 2), (32, 32, 4, 2)
        )
        self.spectra.extend([nn.Conv1d(32, 48, bins // 16), nn.GELU()])
        # The scalars are concatenated once the spectra are one point wide.
        self.together = _build_convolutions((48 + scalars, 96, 1, 1), (96, 64, 1, 1))
        self.head = nn.Linear(64, classes)

    def forward(self, features: Tensor) -> Tensor:
        point_count = self._rows * self._bins
        spectra, scalars = features[:, :point_count], features[:, point_count:, None]
        # Without noise and dropout, the network overfits to the training motors.
        if self.training and self._noise:
            spectra = spectra + self._noise[0] * torch.randn_like(spectra)
            scalars = scalars + self._noise[1] * torch.randn_like(scalars)
        spectra = self.spectra(spectra.reshape(-1, self._rows, self._bins))
        spectra = nn.functional.dropout(spectra, 0.5, self.training)
        joined = torch.cat([spectra, scalars], dim=1)
        hidden = nn.functional.dropout(self.together(joined).flatten(1), 0.1, self.training)
        logits: Tensor = self.head(hidden)
        return logits


def _build_convolutions(*layers: tuple[int, int, int, int]) -> nn.Sequential:
    """Return a Conv1d and GELU for each (input channels, output channels, kernel, stride)."""
    stack = nn.Sequential()
    for input_channels, output_channels, kernel, stride in layers:
        stack.extend(
            [
                nn.Conv1d(input_channels, output_channels, kernel, stride, (kernel - stride) // 2),
                nn.GELU(),
            ]
        )
    return stack
