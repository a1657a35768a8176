"""AdamW, with Muon for the network's matrices: it takes steps of one size in every direction."""

import torch
from torch import Tensor, nn

from tailrank.training.presets import Preset

_SMALLEST_SIDE = 16
_MOMENTUM = 0.95
_MATRIX_DECAY = 0.02


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1, by the Newton-Schulz iteration of Jordan et al. 2024."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = 3.4445 * matrices + (2.0315 * gram @ gram - 4.775 * gram) @ matrices
    return matrices


class Optimiser:
    # torch's own Muon works in bfloat16, a matrix at a time; this one takes all at once, in float32.
    def __init__(self, model: nn.Module, preset: Preset) -> None:
        self._preset = preset
        self._model = model
        layers = (
            module for module in model.modules() if isinstance(module, nn.Linear) and preset.matrix_rate
        )
        self._matrices = [layer.weight for layer in layers if min(layer.weight.shape) >= _SMALLEST_SIDE]
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        others = [each for each in model.parameters() if all(each is not matrix for matrix in self._matrices)]
        self._adam = torch.optim.AdamW(others, weight_decay=preset.weight_decay, fused=True)

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """Use the gradients up, at this share of the full learning rates."""
        nn.utils.clip_grad_norm_(self._model.parameters(), 1.0, foreach=True)
        self._adam.param_groups[0]["lr"] = pace * self._preset.learning_rate
        self._adam.step()
        if self._matrices:
            self._step_matrices(pace * self._preset.matrix_rate)
        self._model.zero_grad()

    def _step_matrices(self, rate: float) -> None:
        longest, wide = max(max(matrix.shape) for matrix in self._matrices), []
        for matrix, momentum in zip(self._matrices, self._momenta, strict=True):
            gradient = torch.zeros_like(matrix) if matrix.grad is None else matrix.grad
            ahead = gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            ahead = ahead.T if len(ahead) > ahead.shape[1] else ahead
            wide.append(nn.functional.pad(ahead, (0, longest - ahead.shape[1])))
        for matrix, update in zip(self._matrices, _orthogonalised(torch.stack(wide)), strict=True):
            rows, columns = matrix.shape
            update = update[:, :rows].T * (rows / columns) ** 0.5 if rows > columns else update[:, :columns]
            matrix.mul_(1 - rate * _MATRIX_DECAY).sub_(update, alpha=rate)
