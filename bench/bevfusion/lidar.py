"""The sparse backbone in plain PyTorch: each layer gathers its rows' neighbours and multiplies once."""

import itertools
import math

import torch
from torch import Tensor, nn

from bench.bevfusion.sensors import cell_numbers, cells_of
from bench.bevfusion.sizes import POINT_COLUMNS, Sizes

Triple = tuple[int, int, int]
SHORTCUT_GAIN = 0.4


class Window(nn.Module):
    def __init__(self, size: Triple = (3, 3, 3), stride: Triple = (1, 1, 1), padding: Triple = (1, 1, 1)) -> None:
        super().__init__()
        self.size, self.stride, self.padding = size, stride, padding
        self.register_buffer("steps", torch.tensor(stride))
        self.register_buffer("offsets", torch.tensor([*itertools.product(*map(range, size))]) - torch.tensor(padding))

    def output_grid(self, grid: list[int]) -> list[int]:
        axes = zip(grid, self.size, self.stride, self.padding, strict=True)
        return [(cells + 2 * padding - size) // stride + 1 for cells, size, stride, padding in axes]

    def output_cells(self, cells: Tensor, grid: list[int]) -> Tensor:
        grid, reached = self.output_grid(grid), cells[:, None] - self.offsets
        outputs = reached // self.steps
        exists = inside(outputs, grid) & (reached % self.steps == 0).all(-1)
        return cells_of(cell_numbers(outputs, grid)[exists].unique(), grid)

    def neighbours(self, outputs: Tensor, cells: Tensor, grid: list[int]) -> Tensor:
        """[outputs, taps]: a row of the sorted `cells`, or the one after the last."""
        read, known = outputs[:, None] * self.steps + self.offsets, cell_numbers(cells, grid)
        wanted = cell_numbers(read, grid)
        rows = torch.searchsorted(known, wanted).clamp(max=len(known) - 1)
        return rows.where(inside(read, grid) & (known[rows] == wanted), len(known))


def inside(cells: Tensor, grid: list[int]) -> Tensor:
    return (cells >= 0).all(-1) & (cells[..., 0] < grid[0]) & (cells[..., 1] < grid[1]) & (cells[..., 2] < grid[2])


class SparseConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: Triple = (3, 3, 3), gain: float = 1) -> None:
        super().__init__()
        self.shape = outputs, *size, inputs
        self.product = nn.Linear(math.prod(size) * inputs, outputs)
        self.product.gain = gain

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        return self.product(nn.functional.embedding(neighbours, nn.functional.pad(x, (0, 0, 0, 1))).flatten(1))


class Level(nn.Module):
    """Two residual blocks, and the regular convolution to the next level."""

    def __init__(self, channels: int, outputs: int, window: Window) -> None:
        super().__init__()
        self.convs = nn.ModuleList(SparseConv(channels, channels, gain=gain) for gain in (1, SHORTCUT_GAIN) * 2)
        self.window, self.down = window, SparseConv(channels, outputs, window.size)


class LidarBackbone(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, halve = sizes.width // 4, (2, 2, 2)
        self.grid, self.around = sizes.settings.lidar_grid, Window()
        self.stem = SparseConv(POINT_COLUMNS, width)
        self.levels = nn.ModuleList(
            [
                Level(width, 2 * width, Window(stride=halve)),
                Level(2 * width, 4 * width, Window(stride=halve)),
                Level(4 * width, 8 * width, Window(stride=halve, padding=(1, 1, 0))),
                Level(8 * width, 8 * width, Window((1, 1, 3), (1, 1, 2), (0, 0, 0))),
            ]
        )

    def forward(self, x: Tensor, cells: Tensor) -> Tensor:
        grid = self.grid
        for level in self.levels:
            around = self.around.neighbours(cells, cells, grid)
            if level is self.levels[0]:
                x = self.stem(x, around).relu_()
            for first, second in zip(level.convs[::2], level.convs[1::2], strict=True):
                x = second(first(x, around).relu_(), around).add_(x).relu_()
            outputs = level.window.output_cells(cells, grid)
            x = level.down(x, level.window.neighbours(outputs, cells, grid)).relu_()
            cells, grid = outputs, level.window.output_grid(grid)
        dense = x.new_zeros(grid[0], grid[1], x.shape[1], grid[2])
        dense[cells[:, 0], cells[:, 1], :, cells[:, 2]] = x
        return dense.flatten(2)[None].permute(0, 3, 1, 2)

    def sites(self, cells: Tensor) -> list[int]:
        """How many are active at each level."""
        grid, sites = self.grid, [len(cells)]
        for level in self.levels:
            cells, grid = level.window.output_cells(cells, grid), level.window.output_grid(grid)
            sites.append(len(cells))
        return sites
